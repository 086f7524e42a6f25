// Stills of the streams in view. Each costs a worker one frame, so they are asked for one by one.

import { request } from "./api.js";

const FRESH_MS = 3000;
const painted = new WeakMap();

export async function paintPreviews() {
  for (const canvas of document.querySelectorAll("canvas.preview")) {
    const { stream, segments } = canvas.dataset;
    const last = painted.get(canvas) ?? { segments: "0", at: -Infinity };
    if (segments === last.segments || performance.now() - last.at < FRESH_MS) continue;
    if (!isInView(canvas)) continue;
    painted.set(canvas, { segments, at: performance.now() });
    await paint(canvas, stream).catch(() => {}); // It has ended, or is only sound: keep the last.
  }
}

async function paint(canvas, stream) {
  const response = await request("GET", `dashboard/previews/${encodeURIComponent(stream)}`);
  const still = await createImageBitmap(await response.blob());
  Object.assign(canvas, { width: still.width, height: still.height });
  canvas.getContext("2d").drawImage(still, 0, 0);
  still.close();
}

function isInView(element) {
  const { top, bottom } = element.getBoundingClientRect();
  return bottom > 0 && top < innerHeight;
}
