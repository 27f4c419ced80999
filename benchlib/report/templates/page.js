const textOf = (element) => JSON.parse(element.firstElementChild.textContent);
const nameOf = (row) => row.result ?? row.configuration;
const charts = new Map([...document.querySelectorAll(".chart")].map((element) => [element, { specification: textOf(element) }]));
// By section: the names of the configurations that its filters hide.
const hidden = new Map();
// Charts take turns, so that the page stays usable in between.
let drawing = Promise.resolve();
const screenWidth = () => document.documentElement.clientWidth;
let drawnWidth = screenWidth();
// How far the page was scrolled when a tap showed a tooltip.
let tappedAt = null;

function draw(element) {
  const chart = charts.get(element);
  if (chart.isQueued) return;
  chart.isQueued = true;
  drawing = drawing.then(() => new Promise(setTimeout)).then(async () => {
    chart.isQueued = false;
    const specification = filtered(element);
    const count = ({ datasets }) => Object.values(datasets).flat().filter(nameOf).length;
    element.closest("figure").classList.toggle("emptied", !count(specification) && count(chart.specification) > 0);
    if (screenWidth() < 640) fitPhone(specification);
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
    specification.datasets[name] = rows.filter((row) => !gone.has(nameOf(row)));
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
  // Long names would leave a heat map no room for its numbers.
  config.axisY.labelLimit = 120;
  for (const { encoding } of layer) {
    for (const { legend } of Object.values(encoding)) if (legend) legend.columns = 1;
    if (encoding.x?.axis?.labelLimit) encoding.x.axis.labelLimit = 120;
  }
  if (!usermeta?.lines) return;
  // A row's name goes above it, where it takes none of the width.
  const LINE = 14;
  specification.height *= (36 + LINE * usermeta.lines) / usermeta.step;
  for (const { encoding, mark } of layer.filter(({ encoding }) => encoding.y)) {
    const shift = (LINE * usermeta.lines) / 2;
    const labelOffset = { expr: `${shift - 6} - ${LINE} * length(split(datum.label, '\\n'))` };
    Object.assign(encoding.y.axis, { labelAlign: "left", labelPadding: 0, labelOffset, labelLimit: screenWidth() - 40, zindex: 1 });
    mark.yOffset = (mark.yOffset ?? 0) + shift;
  }
}

function fitTables() {
  const tables = [...document.querySelectorAll(".wide > table")];
  const tooWide = () => tables.filter((table) => table.offsetWidth > table.parentElement.clientWidth);
  for (const table of tables) table.classList.remove("tight", "stacked");
  for (const table of tooWide()) table.classList.add("tight");
  for (const table of tooWide()) table.classList.replace("tight", "stacked");
}

function filter(section) {
  const { results, others } = textOf(section.querySelector(".filters"));
  const wanted = [...section.querySelectorAll(".filters select")].map((select) => select.selectedIndex - 1);
  const fails = ([, levels]) => wanted.some((level, axis) => level >= 0 && level !== (levels[axis] ?? level));
  const gone = new Set([...results, ...others].filter(fails).map(([name]) => name));
  hidden.set(section, gone);
  for (const rows of section.querySelectorAll("[data-result]")) rows.hidden = gone.has(rows.dataset.result);
  for (const table of section.querySelectorAll(".wide:has([data-result])")) {
    table.classList.toggle("emptied", !table.querySelector("[data-result]:not([hidden])"));
  }
  const left = results.length - results.filter(fails).length;
  const count = left ? `${left} of ${results.length} shown` : "No configuration has all of these values.";
  section.querySelector(".filters output").value = left < results.length ? count : "";
  fitTables();
  section.querySelectorAll(".chart").forEach(draw);
}

function sort(heading) {
  const table = heading.closest("table");
  const direction = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of table.tHead.rows[0].cells) other.ariaSort = null;
  heading.ariaSort = direction > 0 ? "ascending" : "descending";
  // Where a row may have a note, the two share a body, and move together.
  const hasBodies = table.tBodies.length !== 1 || table.querySelector(".note");
  const keyed = [...(hasBodies ? table.tBodies : table.tBodies[0].rows)].map((part) => {
    const cell = (part.rows?.[0] ?? part).cells[heading.cellIndex];
    const text = cell.dataset.value ?? cell.textContent.trim();
    return { part, text, number: Number(text.replaceAll(",", "").replace(/ to .*/, "")) };
  });
  // A commit's hash may look like a number too.
  const isNumeric = heading.matches(".number") || keyed.every(({ number }) => !isNaN(number));
  const isMissing = ({ text, number }) => !text || (isNumeric && isNaN(number));
  const order = (a, b) => (isNumeric ? a.number - b.number : a.text.localeCompare(b.text, "en", { numeric: true }));
  keyed.sort((a, b) => isMissing(a) - isMissing(b) || direction * order(a, b));
  for (const { part } of keyed) part.parentElement.append(part);
}

function download(href, name) {
  Object.assign(document.createElement("a"), { href, download: name }).click();
}

// The rows as they are filtered and sorted, each with its note.
function saveTable(button) {
  const table = button.closest(".wide").querySelector("table");
  const words = (cell) => {
    const copy = cell.cloneNode(true);
    for (const part of copy.querySelectorAll("svg, summary, .log")) part.remove();
    const text = copy.textContent.replace(/\s+/g, " ").trim();
    return cell.matches(".number, .span") && cell.matches("td") ? text.replaceAll(",", "") : text;
  };
  const rows = [...table.rows].filter((row) => !row.matches(".note") && !row.closest("[hidden]"));
  const notes = rows.map(({ nextElementSibling: next }) => (next?.matches(".note") ? words(next.cells[0]) : ""));
  const lines = rows.map((row, place) => [...[...row.cells].map(words), ...(notes.some(Boolean) ? [place ? notes[place] : "note"] : [])]);
  // A spreadsheet would run text that starts like a formula.
  const quoted = (text) => `"${/^[=+\-@']/.test(text) && isNaN(text) ? "'" : ""}${text.replaceAll('"', '""')}"`;
  const csv = lines.map((cells) => `${cells.map(quoted).join(",")}\r\n`).join("");
  const name = [button.closest("section")?.dataset.spec, button.dataset.table].filter(Boolean).join("-");
  download(`data:text/csv;charset=utf-8,${encodeURIComponent(csv)}`, `${name}.csv`);
}

async function saveChart(button) {
  const element = button.closest("figure").querySelector(".chart");
  const { file, alone } = button.parentElement.dataset;
  const copy = await embed(document.createElement("div"), { ...filtered(element), ...JSON.parse(alone) }, element);
  const ending = button.dataset.save;
  download(await copy.view.toImageURL(ending, ending === "png" ? 2 : 1), `${file}.${ending}`);
  copy.finalize();
}

function hideTooltip() {
  tappedAt = null;
  document.querySelector("#vg-tooltip-element")?.classList.remove("visible");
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
  hideTooltip();
  if (!(nearest?.[0] <= REACH)) return;
  charts.get(element).embedded.view.tooltip()(null, event, nearest[1], nearest[1].tooltip);
  tappedAt = scrollY;
}

addEventListener("scroll", () => tappedAt !== null && tappedAt !== scrollY && hideTooltip());
addEventListener("resize", () => {
  // A phone's height also changes as its address bar comes and goes.
  if (drawnWidth === screenWidth()) return;
  drawnWidth = screenWidth();
  hideTooltip();
  fitTables();
  charts.forEach((_, element) => draw(element));
});
document.addEventListener("toggle", fitTables, true);
document.addEventListener("change", (event) => filter(event.target.closest("section")));
document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches("th button")) sort(target.parentElement);
  if (target.matches("[data-save]")) saveChart(target);
  if (target.matches("[data-table]")) saveTable(target);
  tap(event);
});
addEventListener("beforeprint", () => document.querySelectorAll("details.caveat").forEach((details) => (details.open = true)));
for (const table of document.querySelectorAll("table")) {
  const headings = [...table.tHead.rows[0].cells];
  // Where a row wraps, each cell names its column.
  for (const row of table.querySelectorAll("tbody tr:not(.note)")) {
    [...row.cells].forEach((cell, place) => (cell.dataset.heading = headings[place].textContent));
  }
  for (const heading of headings.filter((cell) => cell.textContent)) {
    const button = Object.assign(document.createElement("button"), { title: "Sort by this column" });
    // A metric's name may break after an underscore.
    button.append(...heading.textContent.split(/(?<=_)/).flatMap((part) => [document.createElement("wbr"), part]).slice(1));
    heading.replaceChildren(button);
  }
}
fitTables();
charts.forEach((_, element) => draw(element));
