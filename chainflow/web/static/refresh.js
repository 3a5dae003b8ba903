// Keep the parts of a page that are marked `data-live` current, and say so whenever they are not.
const LONGEST_HOLD_FOR_SELECTION = 60_000;

export function keepCurrent(main, onRedrawn) {
  const offline = document.getElementById("offline"), held = document.getElementById("held");
  const shown = liveRegions(main);
  let newest, timer, selectedAt = Date.now();

  async function refresh() {
    clearTimeout(timer);
    try {
      if (document.hidden) return;
      const response = await fetch(location.href, { headers: { "X-Refresh": "1" }, signal: AbortSignal.timeout(30_000) });
      offline.hidden = response.ok;
      if (response.ok) receive(new DOMParser().parseFromString(await response.text(), "text/html"));
    } catch {
      offline.hidden = false;
    } finally {
      plan();
    }
  }

  function plan() {
    clearTimeout(timer);
    if (main.dataset.refresh) timer = setTimeout(refresh, main.dataset.refresh * 1000);
  }

  function receive(page) {
    newest = page;
    document.title = page.title;
    main.dataset.refresh = page.querySelector("main").dataset.refresh;
    update();
  }

  function update() {
    if (!newest) return;
    const regions = liveRegions(newest);
    // An address like /runs/nightly has moved on to a run whose page has other parts.
    if ([...regions.keys()].join() !== [...shown.keys()].join()) return location.reload();
    let why = null;
    for (const [id, html] of regions) {
      if (html === shown.get(id)) continue;
      const region = document.getElementById(id), reason = reasonToHold(region);
      why ??= reason;
      if (reason) continue;
      shown.set(id, html);
      morph(region, newest.getElementById(id).cloneNode(true));
      toEndOfLogs(region);
      onRedrawn(id);
    }
    held.hidden = !why;
    held.firstElementChild.textContent = why;
  }

  function reasonToHold(region) {
    // The server sends the last lines, so new ones would move those that are being read.
    if ([...region.querySelectorAll(".tail")].some((log) => !isAtEnd(log))) return "The log has new lines. It stands still while you read.";
    const selection = getSelection();
    // A selection that was left behind must not hide trouble for ever.
    const isCopying = !selection.isCollapsed && Date.now() - selectedAt < LONGEST_HOLD_FOR_SELECTION;
    return isCopying && selection.containsNode(region, true) ? "This page is out of date. It stands still while text is selected." : null;
  }

  document.addEventListener("selectionchange", () => {
    selectedAt = Date.now();
    if (!held.hidden) update();
  });
  main.addEventListener("scroll", () => held.hidden || update(), { capture: true });
  document.addEventListener("visibilitychange", () => main.dataset.refresh && refresh());
  held.querySelector("button").addEventListener("click", () => {
    getSelection().removeAllRanges();
    toEndOfLogs(main);
    update();
  });
  toEndOfLogs(main);
  plan();
}

function liveRegions(root) {
  return new Map([...root.querySelectorAll("[data-live]")].map((region) => [region.id, region.innerHTML]));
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

function isAtEnd(log) {
  return log.scrollHeight - log.scrollTop - log.clientHeight < 24;
}

function toEndOfLogs(region) {
  for (const log of region.querySelectorAll(".tail")) log.scrollTop = log.scrollHeight;
}
