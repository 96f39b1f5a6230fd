// A grid cell that links to its row's `href`. React sets the value as text, so a name cannot become markup.
window.dashAgGridComponentFunctions = {
  ...window.dashAgGridComponentFunctions,
  PageLink: (cell) => React.createElement("a", { href: cell.data.href }, cell.value),
};
