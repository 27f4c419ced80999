const textOf = (element) => JSON.parse(element.firstElementChild.textContent);
const charts = new Map([...document.querySelectorAll(".chart")].map((element) => [element, { specification: textOf(element) }]));
// By section: the names of the configurations that its filters hide.
const hidden = new Map();
// Charts take turns, so that the page stays usable in between.
let drawing = Promise.resolve();

function draw(element) {
  const chart = charts.get(element);
  if (chart.isQueued) return;
  chart.isQueued = true;
  drawing = drawing.then(() => new Promise(setTimeout)).then(async () => {
    chart.isQueued = false;
    const specification = filtered(element);
    if (innerWidth < 640) fitPhone(specification);
    chart.embedded?.finalize();
    chart.embedded = await embed(element, specification, element);
  }).catch(console.error);
}

function embed(target, specification, element) {
  // Vega warns of a scale with no data, which a filter may ask for.
  const logLevel = hidden.get(element.closest("section"))?.size ? 1 : 2;
  return vegaEmbed(target, specification, { renderer: "svg", actions: false, logLevel });
}

function filtered(element) {
  const gone = hidden.get(element.closest("section")) ?? new Set();
  const specification = structuredClone(charts.get(element).specification);
  for (const [name, rows] of Object.entries(specification.datasets)) {
    specification.datasets[name] = rows.filter((row) => !gone.has(row.result ?? row.name ?? row.configuration));
  }
  if (gone.size && specification.usermeta) {
    const { field } = specification.layer.at(-1).encoding.y;
    const left = new Set(Object.values(specification.datasets).flat().map((row) => row[field]).filter((name) => name != null));
    specification.height = Math.max(left.size, 1) * specification.usermeta.step;
  }
  return specification;
}

function fitPhone(specification) {
  const { config, layer, usermeta } = specification;
  config.legend.labelLimit = 300;
  for (const { encoding } of layer) {
    for (const { legend } of Object.values(encoding)) if (legend) legend.columns = 1;
  }
  if (!usermeta || layer.at(-1).encoding.y.field !== "configuration") return;
  // A row's name goes above it, where it takes none of the width.
  specification.height *= 1.7;
  usermeta.step *= 1.7;
  Object.assign(config.axisY, { labelAlign: "left", labelPadding: 0, labelOffset: -18, labelLimit: innerWidth - 40, zindex: 1 });
}

function filter(section) {
  const results = textOf(section.querySelector(".filters"));
  const wanted = [...section.querySelectorAll(".filters select")].map((select) => select.selectedIndex - 1);
  const fails = ([, levels]) => wanted.some((level, axis) => level >= 0 && level !== levels[axis]);
  const gone = new Set(results.filter(fails).map(([name]) => name));
  hidden.set(section, gone);
  for (const rows of section.querySelectorAll("[data-result]")) rows.hidden = gone.has(rows.dataset.result);
  section.querySelector(".filters output").value = gone.size ? `${results.length - gone.size} of ${results.length} shown` : "";
  section.querySelectorAll(".chart").forEach(draw);
}

function sort(heading) {
  const table = heading.closest("table");
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  // Where each configuration has a body of its own, its note moves with it.
  const parent = table.querySelector("tbody[data-result]") ? table : table.tBodies[0];
  const keyed = [...(parent === table ? table.tBodies : parent.rows)].map((body) => {
    const cell = (body.rows?.[0] ?? body).cells[heading.cellIndex];
    const text = cell.dataset.value ?? cell.textContent.trim();
    return { body, text, number: Number(text.replaceAll(",", "").replace(/ to .*/, "")) };
  });
  const order = (a, b) => (isNaN(a.number - b.number) ? a.text.localeCompare(b.text, "en", { numeric: true }) : a.number - b.number);
  // What was not measured stays last.
  keyed.sort((a, b) => !a.text - !b.text || direction * order(a, b));
  for (const { body } of keyed) parent.append(body);
}

async function save(button) {
  const element = button.closest("figure").querySelector(".chart");
  const { file, alone } = button.parentElement.dataset;
  const copy = await embed(document.createElement("div"), { ...filtered(element), ...JSON.parse(alone) }, element);
  const ending = button.dataset.save;
  const link = { href: await copy.view.toImageURL(ending, ending === "png" ? 2 : 1), download: `${file}.${ending}` };
  copy.finalize();
  Object.assign(document.createElement("a"), link).click();
}

// A finger cannot hover, and is wider than a point, so a tap shows the tooltip of the nearest mark within reach.
function tap(event) {
  const REACH = 24;
  const element = event.target.closest(".chart");
  const distance = (mark) => {
    const { left, right, top, bottom } = mark.getBoundingClientRect();
    const { clientX: x, clientY: y } = event;
    return Math.hypot(Math.max(left - x, 0, x - right), Math.max(top - y, 0, y - bottom));
  };
  const marks = [...(element?.querySelectorAll(".role-mark > *") ?? [])].filter((mark) => mark.__data__?.tooltip);
  const [nearest] = marks.reverse().map((mark) => [distance(mark), mark.__data__]).sort(([a], [b]) => a - b);
  document.querySelector("#vg-tooltip-element")?.classList.remove("visible");
  if (nearest?.[0] <= REACH) charts.get(element).embedded.view.tooltip()(null, event, nearest[1], nearest[1].tooltip);
}

document.addEventListener("change", (event) => filter(event.target.closest("section")));
document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("th button")) sort(target.parentElement);
  if (target.matches("[data-save]")) save(target);
  tap(event);
});
addEventListener("beforeprint", () => document.querySelectorAll("details.caveat").forEach((details) => (details.open = true)));
for (const table of document.querySelectorAll("table")) {
  const headings = [...table.tHead.rows[0].cells];
  // On a phone a row wraps, and each cell names its column.
  for (const row of table.querySelectorAll("tbody tr:not(.note)")) {
    [...row.cells].forEach((cell, place) => (cell.dataset.heading = headings[place].textContent));
  }
  for (const heading of headings.filter((cell) => cell.textContent)) {
    const button = Object.assign(document.createElement("button"), { title: "Sort by this column" });
    button.append(...heading.childNodes);
    heading.append(button);
  }
}
charts.forEach((_, element) => draw(element));
