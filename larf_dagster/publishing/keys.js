// Move through the rows and mark them from the keyboard.
const focusOn = (row) => row.querySelector("summary").focus({ preventScroll: true });

function move(from, step) {
  const shown = rows.filter((row) => !row.hidden || row === from);
  const to = from ? shown[shown.indexOf(from) + step] : shown[0];
  if (!to) return from && focusOn(from);
  if (from) from.querySelector("details").open = false;
  to.querySelector("details").open = true;
  focusOn(to);
  to.scrollIntoView();
}

function unmark(row) {
  focusOn(row);
  mark(row, null);
}

const KEYS = new Map([
  ["n", (row) => move(row, 1)],
  ["p", (row) => move(row, -1)],
  ["k", (row) => row && mark(row, "keep")],
  ["r", (row) => row && mark(row, "remove")],
  ["u", (row) => row && unmark(row)],
  ["/", () => byId("search").focus()],
  ["d", () => byId("download").click()],
]);
const KEYS_WHILE_TYPING = new Map([
  ["enter", (row) => move(row, 1)],
  ["escape", (row) => (row ? focusOn(row) : document.activeElement.blur())],
]);

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
  const isTyping = event.target.matches("#search, .reason");
  const act = (isTyping ? KEYS_WHILE_TYPING : KEYS).get(event.key.toLowerCase());
  if (!act) return;
  event.preventDefault();
  act(event.target.closest(".row"));
});
