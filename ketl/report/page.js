"use strict";
// Data reaches the page only as textContent, so nothing in it can become markup.
const PAGE = 50;
const byId = (id) => document.getElementById(id);
const number = (value) => value.toLocaleString("en-US");
const files = JSON.parse(byId("data").textContent);
const texts = files.map(([file, table, , , , , id, url, remark]) =>
  [file, table, id, url, remark].join("\n").toLowerCase());
let found = files;
let start = 0;

function add(parent, tag, text, className, label) {
  const child = parent.appendChild(document.createElement(tag));
  child.textContent = text;
  if (className) child.className = className;
  if (label) child.dataset.label = label;
  return child;
}

function rowOf([file, table, state, rows, rejected, loaded, id, url, remark]) {
  const row = document.createElement("tr");
  const name = add(row, "td", "", "lead wide");
  add(name, "b", file);
  add(name, "small", url);
  if (remark) add(name, "small", remark, state === "failed" ? "cause" : "");
  add(add(row, "td", ""), "span", state, "badge").dataset.state = state;
  add(row, "td", table, "", "Table");
  const count = add(row, "td", number(rows), "n", "Rows");
  if (rejected) add(count, "small", `${number(rejected)} rejected`);
  add(row, "td", loaded.replace("T", " ") || "never", "one-line", "Loaded (UTC)");
  add(add(row, "td", "", "n", "_ketl_file"), "code", id);
  return row;
}

function show(first) {
  start = first;
  const page = found.slice(start, start + PAGE);
  byId("rows").replaceChildren(...page.map(rowOf));
  byId("range").textContent = page.length
    ? `${number(start + 1)} to ${number(start + page.length)} of ${number(found.length)}`
    : "No files";
  byId("previous").disabled = start === 0;
  byId("next").disabled = start + PAGE >= found.length;
}

function search() {
  const words = byId("search").value.toLowerCase().split(/\s+/);
  const state = byId("state").value;
  found = files.filter((file, index) =>
    (!state || file[2] === state) && words.every((word) => texts[index].includes(word)));
  show(0);
}

byId("search").addEventListener("input", search);
byId("state").addEventListener("change", search);
byId("previous").addEventListener("click", () => show(start - PAGE));
byId("next").addEventListener("click", () => show(start + PAGE));
search();

// The page may be opened long after it was made, and must not look fresher than it is.
for (const time of document.querySelectorAll("time")) {
  const seconds = Math.max(0, (Date.now() - Date.parse(time.dateTime)) / 1000);
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]]
    .find(([, length]) => seconds >= 2 * length) || ["second", 1];
  time.textContent = new Intl.RelativeTimeFormat("en").format(-Math.floor(seconds / length), unit);
}
