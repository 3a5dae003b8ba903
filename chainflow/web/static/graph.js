// Zoom, drag and search in a graph of steps or of chains. It opens at its full size, on the node that matters most.
const STATES = ["dead", "failed", "stopped", "stalled", "paused", "missing", "running", "stale", "waiting"];
const FIRST_TO_SEE = [...STATES.map((state) => `.state-${state}`), ".start", ".chain"];

export function graphIn(frame) {
  if (!frame) return null;
  const box = frame.querySelector(".graph"), search = frame.querySelector("[data-find]");
  const picture = () => box.querySelector("svg");
  const natural = () => picture().viewBox.baseVal;
  const fitting = () => Math.min(1, (box.clientWidth - 2) / natural().width);
  const whole = () => Math.min(fitting(), (parseFloat(getComputedStyle(box).maxHeight) - 2) / natural().height);
  let scale = 1;

  function redrawn() {
    picture().setAttribute("width", natural().width * scale);
    picture().setAttribute("height", natural().height * scale);
    const wanted = search.value.trim().toLowerCase();
    for (const node of box.querySelectorAll("[data-step], [data-chain]")) {
      node.classList.toggle("found", wanted !== "" && (node.dataset.step ?? node.dataset.chain).toLowerCase().includes(wanted));
    }
  }

  function centre(node) {
    if (!node) return;
    const inner = node.getBoundingClientRect(), outer = box.getBoundingClientRect();
    box.scrollBy(inner.x - outer.x + (inner.width - outer.width) / 2, inner.y - outer.y + (inner.height - outer.height) / 2);
  }

  function zoom(to) {
    const ratio = to / scale, x = box.clientWidth / 2, y = box.clientHeight / 2;
    const left = (box.scrollLeft + x) * ratio - x, top = (box.scrollTop + y) * ratio - y;
    scale = to;
    redrawn();
    box.scrollTo(left, top);
  }

  const scales = { in: () => Math.min(2, scale * 1.3), out: () => Math.max(0.05, scale / 1.3), fit: whole };
  for (const button of frame.querySelectorAll("[data-zoom]")) {
    button.addEventListener("click", () => zoom(scales[button.dataset.zoom]()));
  }
  search.addEventListener("input", () => {
    zoom(Math.max(scale, 1));
    centre(box.querySelector(".found"));
  });
  box.addEventListener("pointermove", (event) => {
    if (event.pointerType === "mouse" && event.buttons === 1) box.scrollBy(-event.movementX, -event.movementY);
  });

  redrawn();
  frame.classList.toggle("large", box.scrollWidth > box.clientWidth || box.scrollHeight > box.clientHeight);
  const focus = [...box.querySelectorAll("[data-step]")].find((node) => node.dataset.step === box.dataset.focus);
  centre(focus ?? FIRST_TO_SEE.map((kind) => box.querySelector(`.node${kind}`)).find(Boolean));
  return { redrawn };
}
