"use strict";

const byName = new Intl.Collator("en", { numeric: true }).compare;

// A click sorts names up and numbers down, and the next one the other way. Empty cells stay last.
function makeSortable(table) {
  const rows = [...table.tBodies[0].rows];
  const heads = [...table.tHead.rows[0].cells];
  heads.forEach((head, column) => head.addEventListener("click", () => {
    const numeric = head.classList.contains("n");
    const before = head.getAttribute("aria-sort");
    const down = before ? before === "ascending" : numeric && column > 0;
    for (const other of heads) other.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", down ? "descending" : "ascending");
    const compare = numeric ? (first, second) => first - second : byName;
    const keyed = rows.map((row) => [numeric ? row.cells[column].dataset.v : row.cells[column].textContent, row]);
    keyed.sort(([first], [second]) => (first && second ? compare(first, second) * (down ? -1 : 1) : !first - !second));
    table.tBodies[0].replaceChildren();
    for (const [, row] of keyed) table.tBodies[0].append(row);
    table.parentElement.scrollTop = 0;
  }));
}
document.querySelectorAll("table").forEach(makeSortable);

const layers = [...document.querySelectorAll("#layers tbody tr")];
const search = document.getElementById("search");
const costly = document.getElementById("costly");
const shown = document.getElementById("shown");
const allShown = shown.value;
let searchable;

// A row stays if it has every word.
function filterLayers() {
  searchable ??= layers.map((row) => [...row.querySelectorAll("td:not(.n)")].map((cell) => cell.textContent).join(" ").toLowerCase());
  const words = search.value.toLowerCase().split(/\s+/);
  const kept = layers.filter((row, index) => {
    row.hidden = (costly?.checked && row.className.includes("free")) || !words.every((word) => searchable[index].includes(word));
    return !row.hidden;
  });
  const cycles = kept.reduce((sum, row) => sum + Number(row.querySelector(".bar")?.dataset.v ?? 0), 0);
  const cost = cycles ? `, ${cycles.toLocaleString("en")} cycles` : "";
  shown.value = kept.length === layers.length ? allShown : `${kept.length.toLocaleString("en")} of ${allShown}${cost}`;
}
search.addEventListener("input", filterLayers);
costly?.addEventListener("input", filterLayers);

function showLayer(row) {
  if (row.hidden) {
    search.value = "";
    if (costly) costly.checked = false;
    filterLayers();
  }
  document.querySelector(".chosen")?.classList.remove("chosen");
  row.classList.add("chosen");
  row.scrollIntoView({ block: "center" });
}
for (const link of document.querySelectorAll("#flow a[href]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    showLayer(document.querySelector(link.hash));
  });
}
