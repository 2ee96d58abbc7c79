"use strict";

const all = (selector, root = document) => [...root.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);

function mark(elements, chosen) {
  for (const element of elements) element.classList.toggle("chosen", element === chosen);
}

// ---- Sorting. A cell with a number has it in data-key.

function sortBy(header) {
  const table = header.closest("table");
  const cellOf = (row) => row.cells[header.cellIndex];
  const isNumber = header.classList.contains("number");
  const current = header.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : isNumber && header.cellIndex > 0;
  const compare = isNumber
    ? (a, b) => a.dataset.key - b.dataset.key
    : (a, b) => a.textContent.localeCompare(b.textContent, "en", { numeric: true });
  const rows = all("tbody tr", table);
  rows.sort((a, b) => (descending ? -1 : 1) * compare(cellOf(a), cellOf(b)));
  table.tBodies[0].append(...rows);
  for (const other of all("th", table)) other.removeAttribute("aria-sort");
  header.setAttribute("aria-sort", descending ? "descending" : "ascending");
}

// ---- The graph

const graph = byId("graph");
const svg = graph.querySelector("svg");
const READABLE = 1; // Pixels for each of Graphviz's points.
let scale = 1;

function zoomTo(newScale) {
  const x = (graph.scrollLeft + graph.clientWidth / 2) / graph.scrollWidth;
  const y = (graph.scrollTop + graph.clientHeight / 2) / graph.scrollHeight;
  scale = newScale;
  svg.style.width = `${svg.viewBox.baseVal.width * scale}px`;
  graph.scrollTo(
    x * graph.scrollWidth - graph.clientWidth / 2,
    y * graph.scrollHeight - graph.clientHeight / 2,
  );
}

function scaleOfWhole() {
  const { width, height } = svg.viewBox.baseVal;
  return Math.min((graph.clientWidth - 20) / width, (graph.clientHeight - 20) / height, 1.33);
}

function showInGraph(number) {
  const cluster = byId(`cluster-${number}`);
  if (!cluster) return;
  mark(all(".cluster"), cluster);
  if (scale < READABLE) zoomTo(READABLE);
  const pane = graph.getBoundingClientRect();
  const box = cluster.getBoundingClientRect();
  graph.scrollBy(
    box.left - pane.left - (pane.width - box.width) / 2,
    box.top - pane.top - Math.max((pane.height - box.height) / 2, 80),
  );
}

// ---- Choosing. Equal kernels share their code, which is that of the kernel in data-code.

let kernelRow = null;
let view = "ops";

function showPanel() {
  const { kernel, code } = kernelRow.dataset;
  const panel = byId(`${view}-${kernel}`) ?? byId(`${view}-${code}`);
  for (const other of all("#panels > *")) other.hidden = other !== panel;
  mark(all("#views button"), document.querySelector(`[data-view="${view}"]`));
  byId("panels").scrollTo(0, 0);
}

function chooseKernel(number, boundaryRow = null) {
  kernelRow = document.querySelector(`#kernels [data-kernel="${number}"]`);
  mark(all("#kernels tbody tr"), kernelRow);
  mark(all("#boundaries tbody tr"), boundaryRow);
  byId("remedy").hidden = !boundaryRow?.dataset.remedy;
  byId("remedy").lastChild.textContent = boundaryRow?.dataset.remedy;
  kernelRow.scrollIntoView({ block: "nearest" });
  for (const heading of all(".heading")) heading.hidden = heading.id !== `heading-${number}`;
  showPanel();
  showInGraph(number);
}

for (const header of all(".list th")) header.onclick = () => sortBy(header);
for (const row of all(".list tbody tr")) {
  row.onclick = () => chooseKernel(row.dataset.kernel, row);
  row.onkeydown = (event) => event.key === "Enter" && row.click();
  row.tabIndex = 0;
}
for (const button of all("#views button")) {
  button.hidden = !document.querySelector(`#panels > [id^="${button.dataset.view}-"]`);
  button.onclick = () => {
    view = button.dataset.view;
    showPanel();
  };
}

byId("zoom").hidden = !svg;
if (svg) {
  byId("zoom-in").onclick = () => zoomTo(scale * 1.25);
  byId("zoom-out").onclick = () => zoomTo(scale / 1.25);
  byId("zoom-fit").onclick = () => zoomTo(scaleOfWhole());
  svg.onclick = (event) => {
    const number = event.target.closest(".cluster, .node")?.id.match(/^(?:cluster|box)-(\d+)/)?.[1];
    if (number) chooseKernel(number);
  };
  zoomTo(scaleOfWhole());
}

// The costliest boundary is where to start, and otherwise the first kernel.
document.querySelector(".list tbody tr")?.click();
