// Forms work without this. It shows that one is on its way, and takes back a plan that was for other values.
const BUSY_MS = 3000;

for (const form of document.querySelectorAll("main form.form")) {
  // It can always be sent again, as after a cancelled load: its key keeps the server from acting twice.
  form.addEventListener("submit", () => {
    form.ariaBusy = "true";
    setTimeout(() => (form.ariaBusy = null), BUSY_MS);
  });
  addEventListener("pageshow", () => (form.ariaBusy = null));

  form.addEventListener("input", (event) => {
    if (event.target.name === "reason" || !form.querySelector("[data-review]")) return;
    form.querySelector("button[name=confirm]")?.remove();
    form.querySelector("[data-review]").classList.add("primary");
    form.querySelector(".plan")?.classList.add("stale");
  });
}
