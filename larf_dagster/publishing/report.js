// The slider and the search. marks.js and keys.js follow this file, in the same script.
"use strict";
const byId = (id) => document.getElementById(id);

const slider = byId("slider");
const steps = JSON.parse(slider.dataset.steps);
slider.addEventListener("input", () => {
  const [threshold, rows, kept, x] = steps[slider.value];
  const share = ((100 * rows) / slider.dataset.scored).toFixed(1);
  byId("would").textContent =
    `--threshold ${threshold} would remove ${rows.toLocaleString("en")} rows (${share}%) ` +
    `for their score, and keep ${kept.toLocaleString("en")} in all.`;
  byId("trial").setAttribute("transform", `translate(${x})`);
});

const rows = [...document.querySelectorAll(".row")];
// Only a row's own text, category and id are searched, and not the page's words around them.
const folded = (text) => text.normalize("NFC").toLowerCase();
const texts = rows.map((row) =>
  folded([...row.querySelectorAll(".own")].map((part) => part.textContent).join("\n")),
);

function isInGroup(row, group) {
  if (group === "marked") return "mark" in row.dataset;
  if (group === "changed") return row.querySelector(".changed") !== null;
  return !group || row.dataset.group === group;
}

function filter() {
  const words = folded(byId("search").value).split(/\s+/);
  const group = byId("group").value;
  let shown = 0;
  rows.forEach((row, index) => {
    const has = (word) =>
      texts[index].includes(word) || (word.length >= 8 && row.dataset.hash.startsWith(word));
    row.hidden = !(isInGroup(row, group) && words.every(has));
    shown += !row.hidden;
  });
  byId("shown").textContent = `${shown.toLocaleString("en")} shown`;
}
byId("search").addEventListener("input", filter);
byId("group").addEventListener("change", filter);
// By then the marks are drawn, and the browser has put back what was typed before a reload.
addEventListener("pageshow", filter);
