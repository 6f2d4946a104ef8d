"use strict";

const GROUP = 50;
const byName = new Intl.Collator("en", { numeric: true }).compare;

// A table whose rows sort and filter. Only those that are kept stay in the document.
class Sheet {
  constructor(table) {
    this.table = table;
    this.rows = [...table.querySelectorAll("tbody tr")];
    this.order = this.rows;
    this.kept = new Set(this.rows);
    for (const head of table.tHead.rows[0].cells) head.addEventListener("click", () => this.sort(head));
  }

  // The first click sorts names up and figures down, and the next the other way. Empty cells stay last.
  sort(head) {
    const column = head.cellIndex;
    const numeric = head.classList.contains("n");
    const before = head.getAttribute("aria-sort");
    const down = before ? before === "ascending" : numeric && column > 0;
    this.table.tHead.querySelector("[aria-sort]")?.removeAttribute("aria-sort");
    head.setAttribute("aria-sort", down ? "descending" : "ascending");
    const compare = numeric ? (first, second) => first - second : byName;
    const key = (cell) => (numeric ? cell.getAttribute("data-v") : cell.textContent);
    this.order = this.rows
      .map((row) => [key(row.children[column]), row])
      .sort(([first], [second]) => (first && second ? compare(first, second) * (down ? -1 : 1) : !first - !second))
      .map(([, row]) => row);
    this.show(this.kept);
  }

  show(kept) {
    this.kept = kept;
    const rows = this.order.filter((row) => kept.has(row));
    for (const body of [...this.table.tBodies]) body.remove();
    for (let start = 0; start < rows.length; start += GROUP) {
      const body = document.createElement("tbody");
      body.append(...rows.slice(start, start + GROUP));
      body.style.setProperty("--rows", body.childElementCount);
      this.table.insertBefore(body, this.table.tFoot);
    }
    this.table.parentElement.scrollTop = 0;
  }
}

// The layers' table is the last.
const layers = [...document.querySelectorAll("table")].map((table) => new Sheet(table)).at(-1);
const search = document.getElementById("search");
const costly = document.getElementById("costly");
const shown = document.getElementById("shown");
const allShown = shown.value;
let searchable;

function wordsOf(row) {
  return [...row.querySelectorAll("td:not(.n)")]
    .map((cell) => cell.dataset.words ?? cell.textContent)
    .join(" ")
    .toLowerCase();
}

// The footer sums the rows that are shown. With all of them, it has Vela's own totals.
const totals = [...(layers.table.tFoot?.rows[0].cells ?? [])].map((cell) => [cell, cell.textContent.trim()]);

function showTotals(kept) {
  const sum = (rows, column) => rows.reduce((total, row) => total + Number(row.children[column].dataset.v ?? 0), 0);
  totals.forEach(([cell, whole], column) => {
    if (kept.length === layers.rows.length || !whole) cell.textContent = whole;
    else if (!cell.classList.contains("n")) cell.textContent = "Total of the rows shown";
    else if (whole.endsWith("%")) cell.textContent = `${((100 * sum(kept, column)) / sum(layers.rows, column)).toFixed(1)}%`;
    else cell.textContent = sum(kept, column).toLocaleString("en");
  });
}

// A row stays if it has every word and, where the search has row numbers such as #12, is one of those rows.
function filterLayers() {
  searchable ??= layers.rows.map(wordsOf);
  const terms = search.value.toLowerCase().split(/\s+/);
  const numbers = new Set(terms.filter((term) => /^#\d+$/.test(term)));
  const words = terms.filter((term) => !numbers.has(term));
  const kept = layers.rows.filter(
    (row, index) =>
      !(costly?.checked && row.classList.contains("free")) &&
      (!numbers.size || numbers.has(`#${index}`)) &&
      words.every((word) => searchable[index].includes(word)),
  );
  if (kept.length !== layers.kept.size || !kept.every((row) => layers.kept.has(row))) layers.show(new Set(kept));
  showTotals(kept);
  const cycles = kept.reduce((sum, row) => sum + Number(row.querySelector(".bar")?.dataset.v ?? 0), 0);
  const cost = cycles ? `, ${cycles.toLocaleString("en")} cycles` : "";
  shown.value = kept.length === layers.rows.length ? allShown : `${kept.length.toLocaleString("en")} of ${allShown}${cost}`;
}
search.addEventListener("input", filterLayers);
costly?.addEventListener("input", filterLayers);
// On going back to the page, the browser restores the controls without an input event.
addEventListener("pageshow", () => setTimeout(() => (search.value || costly?.checked) && filterLayers()));

function searchFor(text) {
  search.value = text;
  if (costly) costly.checked = false;
  filterLayers();
}

function showLayer(row) {
  if (!row.isConnected) searchFor("");
  for (const other of layers.rows) other.classList.toggle("chosen", other === row);
  row.tabIndex = -1;
  row.focus({ preventScroll: true });
  row.scrollIntoView({ block: "center" });
}

for (const link of document.querySelectorAll("a[data-rows]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    const indices = link.dataset.rows.split(" ");
    if (indices.length === 1) return showLayer(layers.rows[indices[0]]);
    searchFor(indices.map((index) => `#${index}`).join(" "));
    search.focus({ preventScroll: true });
    document.getElementById("layers").scrollIntoView();
  });
}

for (const link of document.querySelectorAll("#flow a[href]")) {
  const row = document.querySelector(link.hash);
  link.addEventListener("click", (event) => {
    event.preventDefault();
    showLayer(row);
  });
}
