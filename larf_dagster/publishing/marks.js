// A reviewer's marks: kept in the browser, and downloaded as the file of `larf review --from`.
const { dataset: datasetName, datasetId } = byId("toolbar").dataset;
// All local files can share one store, so each key names its dataset. A mark holds no row's text.
const prefix = `larf/${datasetId}/`;
const marks = new Map(); // by hash: { decision, reason, reviewed }
let isStored = true;

const copies = new Map(); // duplicate rows share a hash, and so a mark
for (const row of rows.filter((row) => row.dataset.status !== "invalid")) {
  copies.set(row.dataset.hash, [...(copies.get(row.dataset.hash) ?? []), row]);
  row.append(byId("controls").content.cloneNode(true));
  row.querySelector("[role=group]").ariaLabel = `Decision on row ${row.dataset.row}`;
  reasonOf(row).ariaLabel = `Reason for row ${row.dataset.row}`;
}

function reasonOf(row) {
  return row.querySelector(".reason");
}

function withStore(use) {
  try {
    use(localStorage);
  } catch {
    isStored = false; // it is blocked or full
  }
}

function save(hash, mark) {
  if (mark) marks.set(hash, mark);
  else marks.delete(hash);
  withStore((store) =>
    mark ? store.setItem(prefix + hash, JSON.stringify(mark)) : store.removeItem(prefix + hash),
  );
  draw(hash);
}

function load() {
  withStore((store) => {
    marks.clear();
    for (const key of Object.keys(store).filter((key) => key.startsWith(prefix))) {
      marks.set(key.slice(prefix.length), JSON.parse(store.getItem(key)));
    }
  });
  for (const [hash, [row]] of copies) {
    // A mark has done its job once its row has a later review than the one it was made over.
    if (marks.has(hash) && row.dataset.reviewed > marks.get(hash).reviewed) save(hash, null);
    else draw(hash);
  }
  summarize();
}

function draw(hash) {
  const mark = marks.get(hash);
  for (const row of copies.get(hash) ?? []) {
    if (mark) row.dataset.mark = mark.decision;
    else delete row.dataset.mark;
    for (const button of row.querySelectorAll("button")) {
      button.ariaPressed = button.value === mark?.decision;
    }
    const [field, reason] = [reasonOf(row), mark?.reason ?? ""];
    field.hidden = !mark;
    if (field.value !== reason) field.value = reason; // assigning would move the caret
  }
}

const listedMarks = () => [...copies.keys()].filter((hash) => marks.has(hash));
const lacksReason = (hash) => !marks.get(hash).reason.trim();

function summarize() {
  const listed = listedMarks();
  const count = (decision) => listed.filter((hash) => marks.get(hash).decision === decision).length;
  const [unexplained, elsewhere] = [listed.filter(lacksReason).length, marks.size - listed.length];
  byId("marked").textContent = [
    listed.length ? `${count("keep")} to keep, ${count("remove")} to remove.` : "No row is marked.",
    unexplained && `${unexplained} without a reason.`,
    elsewhere && `${elsewhere} marked in another version, and not listed or downloaded here.`,
    !isStored && "This browser will not save marks: download them before you leave.",
  ]
    .filter(Boolean)
    .join(" ");
  byId("download").disabled = !listed.length;
  byId("clear").disabled = !marks.size;
  byId("apply").hidden = true; // any file that was downloaded is out of date
}

function mark(row, decision) {
  const { hash, reviewed } = row.dataset;
  if (!reasonOf(row)) return;
  save(hash, decision && { decision, reason: reasonOf(row).value, reviewed });
  summarize();
  if (decision) reasonOf(row).focus();
}

function cell(reason) {
  // The apostrophe keeps a spreadsheet from seeing a formula, a number or a date in the reason.
  // review_file.py takes it off again.
  const text = /^'*([-=+@]|[-0-9 .,:/%]+$)/.test(reason) ? `'${reason}` : reason;
  return `"${text.replaceAll('"', '""')}"`;
}

function download() {
  const listed = listedMarks();
  const unexplained = listed.find(lacksReason);
  if (unexplained) {
    const [row] = copies.get(unexplained);
    row.hidden = false;
    reasonOf(row).value = "";
    reasonOf(row).focus();
    reasonOf(row).reportValidity();
    return;
  }
  const lines = listed.map((hash) => {
    const { decision, reason } = marks.get(hash);
    return `${hash},${decision},${cell(reason.trim())}\r\n`;
  });
  // Excel needs the byte order mark to read UTF-8.
  const file = new Blob(["\ufeffrow_hash,decision,reason\r\n", ...lines], { type: "text/csv" });
  // The time makes the name new, or the browser would rename the file behind the command's back.
  const time = new Date().toISOString().replace(/[-:]|\.\d+/g, "");
  const link = document.createElement("a");
  link.download = `review-${datasetName.replace(/[^\w-]+/g, "_").slice(0, 60)}-${time}.csv`;
  link.href = URL.createObjectURL(file);
  link.click();
  byId("file").textContent = link.download;
  byId("apply").hidden = false;
}

document.addEventListener("click", ({ target }) => {
  if (!target.matches(".row button")) return;
  const row = target.closest(".row");
  mark(row, row.dataset.mark === target.value ? null : target.value);
});
document.addEventListener("input", ({ target }) => {
  if (target.matches(".reason")) mark(target.closest(".row"), target.closest(".row").dataset.mark);
});
byId("download").addEventListener("click", download);
byId("clear").addEventListener("click", () => {
  if (!confirm("Clear all your marks on this dataset, with their reasons?")) return;
  for (const hash of [...marks.keys()]) save(hash, null);
  summarize();
});
addEventListener("storage", ({ key }) => (key ?? prefix).startsWith(prefix) && load()); // other tabs
load();
