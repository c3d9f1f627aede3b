// A figure shrinks to no less than this share of its size, where its labels can still be read, and then scrolls.
const LEGIBLE = 0.7;

// Whatever scrolls sideways gets a line under it that says so.
function markWhatScrolls() {
  for (const image of document.querySelectorAll("main img")) {
    image.style.minWidth = `${LEGIBLE * (image.getAttribute("width") ?? Math.min(image.naturalWidth, 1000))}px`;
  }
  for (const diagram of document.querySelectorAll("svg.mermaid-js")) {
    diagram.style.minWidth = `${Math.min(LEGIBLE * diagram.viewBox.baseVal.width, 600)}px`;
  }
  document.querySelectorAll(".scroll-cue").forEach((cue) => cue.remove());
  for (const box of document.querySelectorAll("main :is(div, p, figure, table, pre, math)")) {
    if (box.scrollWidth > box.clientWidth + 2 && ["auto", "scroll"].includes(getComputedStyle(box).overflowX)) {
      box.after(Object.assign(document.createElement("span"), { className: "scroll-cue", textContent: "Scroll sideways for more →" }));
    }
  }
}

// On a phone, site.css sets each row of a table of words as a paragraph, in which a cell follows its column's name.
function nameTheCells() {
  for (const cell of document.querySelectorAll("main td")) {
    const name = cell.closest("table").tHead?.rows[0].cells[cell.cellIndex].textContent.trim();
    if (name) cell.dataset.column = name;
  }
}

addEventListener("load", () => {
  nameTheCells();
  // The page changes size when the window does, when folded code is opened, and when a diagram has been drawn.
  new ResizeObserver(markWhatScrolls).observe(document.querySelector("main"));
});
