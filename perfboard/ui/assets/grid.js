// Draws a grid's cells, and hands its sorting to the server.
// React sets every value as text, so a name cannot become markup.

// A long name wraps after its file and before its parameters, not in the middle of a word.
const withBreaks = (text) => text.split(/(?<=::)|(?=\[)/).flatMap((part) => [React.createElement("wbr"), part]).slice(1);

window.dashAgGridComponentFunctions = {
  ...window.dashAgGridComponentFunctions,

  // Draws a cell's lines, each of which `cell_line` in grids.py has made.
  Texts: (cell) =>
    (cell.value ?? []).map(({ text, kind, href, label }, key) =>
      React.createElement(
        "div",
        { key, className: kind, title: label },
        href ? React.createElement("a", { href }, ...withBreaks(text)) : text,
      ),
    ),

  Sparkline({ value }) {
    if (!value) return null;
    const [x, y] = value.points.split(" ").at(-1).split(",");
    return React.createElement(
      "svg",
      { className: "sparkline", viewBox: "-3 -3 126 34", role: "img", "aria-label": value.text },
      React.createElement("title", null, value.text),
      React.createElement("polyline", { points: value.points }),
      React.createElement("circle", { cx: x, cy: y, r: 2.5 }),
    );
  },
};

window.dashAgGridFunctions = {
  ...window.dashAgGridFunctions,
  textsOf: (value) => [value ?? []].flat().map((piece) => piece.text).join(" "),
  keepOrder: () => 0, // the server has sorted the rows

  sortOnServer({ api, source }) {
    if (source !== "uiColumnSorted") return;
    const column = api.getColumnState().find((state) => state.sort);
    perfboard.relist({ sort: column && (column.sort === "desc" ? "-" : "") + column.colId });
  },
};

// The arrow keys move between cells, and Enter follows the link in one.
addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target.matches?.(".ag-cell")) event.target.querySelector("a")?.click();
});

// Scrolls to the grid's top when another page of it is chosen.
addEventListener("click", (event) => {
  if (event.target.closest?.("#grid-below a")) document.getElementById("grid-above").scrollIntoView();
});
