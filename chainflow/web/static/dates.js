// The grid opens at today, and the arrow keys move from cell to cell.
const MOVES = { ArrowLeft: [0, -1], ArrowRight: [0, 1], ArrowUp: [-1, 0], ArrowDown: [1, 0] };
const table = document.querySelector("table.dates");

if (table) {
  const box = table.parentElement, today = table.querySelector("[aria-current]");
  if (today) box.scrollBy(Math.max(0, today.getBoundingClientRect().right - box.getBoundingClientRect().right + 12), 0);
  table.addEventListener("keydown", (event) => {
    const cell = event.target.closest("td, th"), move = MOVES[event.key];
    if (!cell || !move || event.altKey || event.metaKey) return;
    event.preventDefault();
    table.rows[cell.parentElement.rowIndex + move[0]]?.cells[cell.cellIndex + move[1]]?.querySelector("a")?.focus();
  });
}
