const MOST_ROWS = 500, MOST_MEMBERS = 50;
const byId = id => document.getElementById(id);
const table = byId("sites"), members = JSON.parse(byId("members").textContent);
const collator = new Intl.Collator("en", { numeric: true });
const counts = document.querySelectorAll(".counts button"), headers = [...table.tHead.rows[0].cells];
// "even" must not find "uneven", nor "valid" find "not valid". The longest is tried first.
const statuses = [...counts].slice(1)
  .flatMap(({ dataset }) => [dataset.status, dataset.status.replace(/^(un|not )/, "")])
  .sort((a, b) => b.length - a.length);
const total = counts[0].querySelector("b").textContent;
let status = "", sorting = null, mostRows = MOST_ROWS;

const groups = [...table.tBodies].map((body, at) => {
  const notes = body.querySelector("template").content, cells = [...body.rows[0].cells];
  const texts = [...cells.slice(2), body.querySelector("small"), notes].map(part => part?.textContent);
  return {
    body, notes, cells,
    text: texts.join(" ").toLowerCase(),
    members: members[at].map(([number, name, others, drift]) => (
      { number, name, others, drift, text: `${name} ${others}`.toLowerCase() }
    )),
  };
});

function readFilter() {
  const text = ` ${byId("filter").value.toLowerCase().split(/\s+/).join(" ")} `;
  const named = statuses.find(word => text.includes(` ${word} `)) ?? "";
  return { named, words: text.replace(` ${named} `, " ").split(" ") };
}

function refresh() {
  const { named, words } = readFilter(), sheet = byId("model").value;
  // A site may have two rows.
  const sites = new Set();
  let rows = 0;
  for (const group of groups) {
    const { body } = group, open = words.filter(word => !group.text.includes(word));
    const isWanted = [status, named].every(word => [body.dataset.status, ""].includes(word))
      && [body.dataset.sheet, ""].includes(sheet);
    group.found = isWanted ? group.members.filter(m => open.every(word => m.text.includes(word))) : [];
    for (const { number } of group.found) sites.add(`${body.dataset.sheet} ${number}`);
    body.hidden = !group.found.length || ++rows > mostRows;
    if (body.hidden) continue;
    group.cells[0].textContent = group.found[0].number;
    body.querySelector(".name").textContent = group.found[0].name;
    body.querySelector(".more").textContent = group.found[1] ? `+${group.found.length - 1} equal` : "";
    if (body.rows[1]) listMembers(group);
  }
  byId("shown").textContent = `${sites.size} of ${total} sites, in ${rows} ${rows === 1 ? "row" : "rows"}`;
  byId("rest").hidden = rows <= mostRows;
  for (const button of counts) button.setAttribute("aria-pressed", button.dataset.status === status);
  fitTable();
  // For the way back to this page.
  history.replaceState({ filter: byId("filter").value, sheet, status, sorting }, "");
}

// How wide the columns are depends on the model, so no fixed page width can decide this.
function fitTable() {
  table.classList.toggle("stacked", innerWidth <= 800);
  if (table.offsetWidth > table.parentNode.offsetWidth) table.classList.add("stacked");
}

function listMembers({ body, found }) {
  const list = body.querySelector(".members tbody");
  list.replaceChildren();
  for (const { number, name, others, drift } of found.slice(0, MOST_MEMBERS)) {
    const row = list.insertRow();
    for (const text of [number, name, drift]) row.insertCell().textContent = text;
    row.cells[1].appendChild(document.createElement("small")).textContent = others;
  }
  if (found.length > MOST_MEMBERS) {
    const row = list.insertRow();
    for (const text of ["", `and ${found.length - MOST_MEMBERS} more, which the filter finds`, ""]) {
      row.insertCell().textContent = text;
    }
  }
}

function toggle(group) {
  const { body } = group, detail = body.rows[1];
  const button = body.querySelector("button");
  button.setAttribute("aria-expanded", !detail);
  // After a click beside the name, the keyboard goes on from this row.
  if (document.activeElement !== button) button.focus({ preventScroll: true, focusVisible: false });
  if (detail) return detail.remove();
  body.append(byId("detail").content.cloneNode(true));
  body.querySelector(".notes").append(group.notes.cloneNode(true));
  body.querySelector(".drawing").append(byId(`drawing-${body.dataset.drawing}`).content.cloneNode(true));
  keepWordsWhole(body);
  listMembers(group);
}

function sortBy(at, sign) {
  sorting = [at, sign];
  for (const header of headers) header.removeAttribute("aria-sort");
  headers[at].setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  groups.sort(({ cells: { [at]: a } }, { cells: { [at]: b } }) => sign * (
    a.dataset.order ? a.dataset.order - b.dataset.order : collator.compare(a.textContent, b.textContent)
  ));
  for (const { body } of groups) table.append(body);
}

for (const group of groups) {
  const row = group.body.rows[0];
  row.onclick = event => {
    // Selecting a name to copy it must not open its row. A key press has a detail of 0.
    const selection = getSelection();
    if (!event.detail || selection.isCollapsed || !row.contains(selection.anchorNode)) toggle(group);
  };
}
for (const header of headers) {
  header.onclick = () => {
    sortBy(header.cellIndex, header.getAttribute("aria-sort") === "ascending" ? -1 : 1);
    refresh();
  };
}
for (const button of counts) {
  button.onclick = () => {
    status = button.dataset.status === status ? "" : button.dataset.status;
    refresh();
  };
}
for (const button of document.querySelectorAll(".only")) {
  button.onclick = () => {
    byId("model").value = button.dataset.sheet;
    refresh();
    byId("model").focus();
    byId("model").scrollIntoView();
  };
}
byId("filter").oninput = byId("model").onchange = refresh;
byId("rest").onclick = () => {
  const next = groups.find(({ body, found }) => body.hidden && found.length);
  mostRows = Infinity;
  refresh();
  // This button is gone now, and must not take the focus with it.
  next.body.querySelector("button").focus();
};
addEventListener("resize", fitTable);
if (history.state) {
  const saved = history.state;
  byId("filter").value = saved.filter;
  // The file may have been written anew since, with other models and statuses.
  if (saved.sheet < byId("model").length - 1) byId("model").value = saved.sheet;
  if ([...counts].some(button => button.dataset.status === saved.status)) status = saved.status;
  if (saved.sorting) sortBy(...saved.sorting);
}
refresh();
