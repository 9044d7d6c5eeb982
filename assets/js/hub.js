// Adapts the page to running inside the Hugging Face Hub's iframe.

const HUB = "https://huggingface.co";
const PATIENCE_MS = 3000;

/**
 * Tell Gradio to use the window's height. This is needed because the Hub sizes its iframe to the page, while this page
 * sizes itself to the iframe.
 */
export function fillFrame() {
  if (parent !== window) document.documentElement.dataset.gradioCover = "";
}

/**
 * Get the headers that charge a ZeroGPU call to the visitor's account, if Gradio has found that the Hub provides them.
 */
export function quotaHeaders() {
  if (!window.supports_zerogpu_headers) return {};
  const { port1, port2 } = new MessageChannel();
  parent.postMessage("zerogpu-headers", HUB, [port2]);
  return new Promise((resolve) => {
    port1.onmessage = ({ data }) => resolve(data);
    setTimeout(resolve, PATIENCE_MS, {});
  });
}
