// Takes a photo or records a clip with the camera.

import { $, make } from "./dom.js";
import { showProblem } from "./problems.js";

export async function openCamera(attach) {
  if (!navigator.mediaDevices) {
    // The camera API is unavailable over plain HTTP from another machine, but a phone's file picker can use the camera.
    const picker = make("input", { type: "file", accept: "image/*,video/*" });
    picker.setAttribute("capture", "environment");
    picker.onchange = () => attach([...picker.files]);
    return picker.click();
  }
  let stream;
  try {
    stream = await navigator.mediaDevices.getUserMedia({ video: { facingMode: "environment", width: 1280 } });
  } catch (error) {
    return showProblem(`The camera cannot be used: ${error.message.toLowerCase()}.`);
  }

  const dialog = $("#camera");
  const view = $("#camera video");
  const finish = (blob, name) => {
    dialog.close();
    attach([new File([blob], name, { type: blob.type })]);
  };
  let recorder = null;
  view.srcObject = stream;
  $("#snap").disabled = true;
  view.onloadeddata = () => ($("#snap").disabled = Boolean(recorder));
  $("#record").textContent = "Record";
  dialog.onclose = () => stream.getTracks().forEach((track) => track.stop());

  $("#snap").onclick = () => {
    const canvas = make("canvas", { width: view.videoWidth, height: view.videoHeight });
    canvas.getContext("2d").drawImage(view, 0, 0);
    canvas.toBlob((blob) => finish(blob, "camera.jpg"), "image/jpeg", 0.92);
  };
  $("#record").onclick = () => {
    if (recorder) return recorder.stop();
    recorder = new MediaRecorder(stream);
    recorder.ondataavailable = ({ data }) => {
      if (dialog.open) finish(data, data.type.includes("mp4") ? "camera.mp4" : "camera.webm");
    };
    recorder.start();
    $("#record").textContent = "Stop and attach";
    $("#snap").disabled = true;
  };
  dialog.showModal();
}
