// Pages work without this. It keeps them current, and makes a large graph easy to move around in.
import "./dates.js";
import "./forms.js";
import { graphIn } from "./graph.js";

const main = document.querySelector("main");
const graph = graphIn(document.querySelector(".graph-frame"));
const regions = new Map([...main.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));

async function refresh() {
  const offline = document.getElementById("offline");
  try {
    if (document.hidden) return;
    const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30_000) });
    offline.hidden = response.ok;
    if (response.ok) update(new DOMParser().parseFromString(await response.text(), "text/html"));
  } catch {
    offline.hidden = false;
  } finally {
    follow();
  }
}

function follow() {
  if (main.dataset.refresh) setTimeout(refresh, main.dataset.refresh * 1000);
}

function update(page) {
  let isCurrent = true;
  for (const [id, shown] of regions) {
    const region = document.getElementById(id), fresh = page.getElementById(id);
    if (!fresh || fresh.innerHTML === shown) continue;
    // Somebody is copying from it.
    if (!getSelection().isCollapsed && getSelection().containsNode(region, true)) {
      isCurrent = false;
      continue;
    }
    regions.set(id, fresh.innerHTML);
    const log = region.querySelector(".tail");
    const isFollowing = !log || log.scrollHeight - log.scrollTop - log.clientHeight < 24;
    morph(region, fresh);
    if (isFollowing) toEnd(region);
    if (id === "graph") graph.redrawn();
  }
  document.title = page.title;
  if (isCurrent) main.dataset.refresh = page.querySelector("main").dataset.refresh;
}

// Nodes that stay keep their focus, their scroll position and a click that has begun on them.
function morph(old, fresh) {
  if (old.nodeName !== fresh.nodeName) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) {
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const before = [...old.childNodes], after = [...fresh.childNodes];
  after.forEach((child, index) => (before[index] ? morph(before[index], child) : old.append(child)));
  before.slice(after.length).forEach((child) => child.remove());
}

function toEnd(region) {
  for (const log of region.querySelectorAll(".tail")) log.scrollTop = log.scrollHeight;
}

// On a narrow screen, a grid opens at its newest run.
const newest = main.querySelector(".grid .column:last-child");
newest?.closest(".scroll").scrollBy(Math.max(0, newest.getBoundingClientRect().right - innerWidth + 32), 0);

toEnd(main);
follow();
