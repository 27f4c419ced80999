const textOf = (element) => JSON.parse(element.firstElementChild.textContent);
const charts = new Map([...document.querySelectorAll(".chart")].map((each) => [each, { specification: textOf(each) }]));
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
    const gone = hidden.get(element.closest("section")) ?? new Set();
    const specification = structuredClone(chart.specification);
    for (const [name, rows] of Object.entries(specification.datasets)) {
      specification.datasets[name] = rows.filter((row) => !gone.has(row.result ?? row.name ?? row.configuration));
    }
    if (innerWidth < 640) fitPhone(specification);
    if (gone.size && specification.usermeta) {
      const { field } = specification.layer.at(-1).encoding.y;
      const left = new Set(Object.values(specification.datasets).flat().map((row) => row[field]).filter((each) => each != null));
      specification.height = Math.max(left.size, 1) * specification.usermeta.step;
    }
    chart.embedded?.finalize();
    // Vega warns of a scale with no data, which a filter may ask for.
    chart.embedded = await vegaEmbed(element, specification, { renderer: "svg", actions: false, logLevel: gone.size ? 1 : 2 });
  }).catch(console.error);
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
  const wanted = [...section.querySelectorAll(".filters select")].map((each) => each.selectedIndex - 1);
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
  for (const each of table.tHead.rows[0].cells) each.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  const keyed = [...table.tBodies].map((body) => {
    const cell = body.rows[0].cells[heading.cellIndex];
    const text = cell.dataset.value ?? cell.textContent.trim();
    return { body, text, number: Number(text.replaceAll(",", "").replace(/ to .*/, "")) };
  });
  const order = (a, b) => (isNaN(a.number - b.number) ? a.text.localeCompare(b.text, "en", { numeric: true }) : a.number - b.number);
  // What was not measured stays last.
  keyed.sort((a, b) => !a.text - !b.text || direction * order(a, b));
  table.append(...keyed.map((each) => each.body));
}

async function save(button) {
  const { view } = charts.get(button.closest("figure").querySelector(".chart")).embedded;
  const ending = button.dataset.save;
  const link = { href: await view.toImageURL(ending, ending === "png" ? 2 : 1), download: `${button.parentElement.dataset.name}.${ending}` };
  Object.assign(document.createElement("a"), link).click();
}

document.addEventListener("change", (event) => filter(event.target.closest("section")));
document.addEventListener("click", ({ target }) => {
  if (target.matches("th button")) sort(target.parentElement);
  if (target.matches("[data-save]")) save(target);
});
for (const heading of document.querySelectorAll(".sortable th:not(:empty)")) {
  const button = Object.assign(document.createElement("button"), { title: "Sort by this column" });
  button.append(...heading.childNodes);
  heading.append(button);
}
charts.forEach((_, element) => draw(element));
