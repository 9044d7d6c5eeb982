// Lets the user mark a region with a box or a brush. The mask is drawn on a downscaled copy, and the server cuts the
// region from the original.

import { $, confirmed } from "./dom.js";

const BRUSH_SHARE = 0.07; // the brush width, as a fraction of the image's longer side

/** Resolve to a PNG mask that is opaque in the marked region, or to null if the user cancels. */
export async function markRegion(pictureUrl) {
  const [dialog, picture, canvas] = [$("#marking"), $("#marking img"), $("#marking canvas")];
  picture.src = pictureUrl;
  await picture.decode();
  Object.assign(canvas, { width: picture.naturalWidth, height: picture.naturalHeight });
  const lineWidth = BRUSH_SHARE * Math.max(canvas.width, canvas.height);
  const colour = "#6366f1";
  const pen = Object.assign(canvas.getContext("2d"), { fillStyle: colour, strokeStyle: colour, lineCap: "round", lineWidth });
  let from = null;

  const clear = () => {
    pen.clearRect(0, 0, canvas.width, canvas.height);
    $("#use-region").disabled = true;
  };
  const point = ({ offsetX, offsetY }) => [
    Math.round((offsetX * canvas.width) / canvas.clientWidth),
    Math.round((offsetY * canvas.height) / canvas.clientHeight),
  ];
  canvas.onpointerdown = (event) => {
    canvas.setPointerCapture(event.pointerId);
    from = point(event);
    canvas.onpointermove(event);
  };
  canvas.onpointermove = (event) => {
    if (!from) return;
    const to = point(event);
    if ($("#marking :checked").value === "box") {
      clear();
      pen.fillRect(...from, to[0] - from[0], to[1] - from[1]);
      $("#use-region").disabled = to[0] === from[0] || to[1] === from[1];
    } else {
      pen.stroke(new Path2D(`M ${from} L ${to} h 0.01`));
      from = to;
      $("#use-region").disabled = false;
    }
  };
  canvas.onpointerup = canvas.onpointercancel = () => (from = null);
  $("#clear-region").onclick = clear;
  clear();
  return (await confirmed(dialog)) ? new Promise((resolve) => canvas.toBlob(resolve)) : null;
}
