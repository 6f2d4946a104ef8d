
const tip = document.getElementById("tip");

// Pointing at a plot names the layer there, and a click finds it in the table.
for (const plot of document.querySelectorAll(".plot")) {
  const spans = JSON.parse(plot.dataset.spans);
  const width = plot.querySelector("svg").viewBox.baseVal.width;
  const cursor = plot.querySelector(".cursor");

  const under = (event) => {
    const box = plot.getBoundingClientRect();
    const x = Math.min(width, (width * (event.clientX - box.left)) / box.width);
    const at = spans.findIndex(([end]) => end >= x);
    const [end, row, figure] = spans[at];
    return { start: at ? spans[at - 1][0] : 0, end, row: layers.rows[row], figure };
  };
  plot.addEventListener("pointermove", (event) => {
    const { start, end, row, figure } = under(event);
    const [index, layer, type] = row.cells;
    cursor.style.left = `${(100 * start) / width}%`;
    cursor.style.width = `${(100 * (end - start)) / width}%`;
    tip.textContent = `#${index.textContent} ${layer.firstChild.textContent}\n${type.textContent}: ${figure}`;
    tip.hidden = false;
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${event.clientY + 16}px`;
  });
  plot.addEventListener("pointerleave", () => (tip.hidden = true));
  plot.addEventListener("click", (event) => {
    tip.hidden = true;
    showLayer(under(event).row);
  });
}
