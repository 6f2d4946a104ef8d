
const tip = document.getElementById("tip");

// Pointing at a plot, or the arrow keys, name a span: a layer, or steps of a stream. A click, or Enter, finds a layer's row.
for (const plot of document.querySelectorAll(".plot")) {
  const spans = JSON.parse(plot.dataset.spans);
  const width = plot.querySelector("svg").viewBox.baseVal.width;
  const cursor = plot.querySelector(".cursor");
  let current = Number(plot.querySelector(".peak")?.dataset.span ?? 0);

  // The peak's label lies over other layers, and the peak itself may be narrower than a pixel.
  const under = (event) => {
    const peak = event.target.closest(".peak");
    if (peak) return Number(peak.dataset.span);
    const box = plot.getBoundingClientRect();
    const x = Math.min(width, (width * (event.clientX - box.left)) / box.width);
    return spans.findIndex(([end]) => end >= x);
  };
  // Without a pointer, the tooltip goes under the layer.
  const pointAt = (at, pointer) => {
    current = at;
    const [end, row, figure] = spans[at];
    const start = at ? spans[at - 1][0] : 0;
    const [index, layer, type] = layers.rows[row]?.cells ?? [];
    const box = plot.getBoundingClientRect();
    const x = pointer?.clientX ?? box.left + (box.width * start) / width;
    cursor.style.left = `${(100 * start) / width}%`;
    cursor.style.width = `${(100 * (end - start)) / width}%`;
    tip.hidden = false;
    tip.textContent = row === null ? figure : `#${index.textContent} ${layer.firstChild.textContent}\n${type.textContent}: ${figure}`;
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(x + 12, document.documentElement.clientWidth - tip.offsetWidth - 8))}px`;
    tip.style.top = `${Math.min((pointer?.clientY ?? box.bottom) + 16, innerHeight - tip.offsetHeight)}px`;
  };
  const choose = (at) => {
    if (spans[at][1] === null) return pointAt(at);
    tip.hidden = true;
    showLayer(layers.rows[spans[at][1]]);
  };
  plot.addEventListener("pointermove", (event) => pointAt(under(event), event));
  plot.addEventListener("click", (event) => choose(under(event)));
  plot.addEventListener("focus", () => plot.matches(":focus-visible") && pointAt(current));
  for (const name of ["pointerleave", "blur"]) plot.addEventListener(name, () => (tip.hidden = true));
  plot.addEventListener("keydown", (event) => {
    if (event.altKey || event.ctrlKey || event.metaKey) return;
    const last = spans.length - 1;
    const next = { ArrowLeft: Math.max(current - 1, 0), ArrowRight: Math.min(current + 1, last), Home: 0, End: last }[event.key];
    if (next !== undefined) pointAt(next);
    else if (event.key === "Enter") choose(current);
    else if (event.key === "Escape") tip.hidden = true;
    else return;
    event.preventDefault();
  });
}
