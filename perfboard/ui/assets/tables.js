// Defines <searchable-table>, which searchable.py makes. The address can keep its search and order, after the # sign.
customElements.define(
  "searchable-table",
  class extends HTMLElement {
    connectedCallback() {
      if (!this.isReady) makeSearchable(this, "inAddress" in this.dataset);
      this.isReady = true;
    }
  },
);

function makeSearchable(frame, inAddress) {
  const [input, status, body] = ["input", "[role=status]", "tbody"].map((selector) => frame.querySelector(selector));
  const headers = [...frame.querySelectorAll("th")];
  const rows = [...body.rows];
  const texts = rows.map((row) => [...row.cells].map((cell) => cell.textContent.toLowerCase()).join(" "));
  const byName = new Intl.Collator(undefined, { numeric: true }).compare;
  const asked = new URLSearchParams(inAddress ? location.hash.slice(1) : "");
  let sort = parseInt(asked.get("sort")) || 0; // a column, from 1; negative if it is descending
  if (Math.abs(sort) > headers.length) sort = 0;
  input.value = asked.get("q") ?? "";

  function search() {
    const words = input.value.toLowerCase().split(/\s+/);
    rows.forEach((row, at) => (row.hidden = !words.every((word) => texts[at].includes(word))));
    const shown = rows.filter((row) => !row.hidden).length;
    status.textContent = shown ? `${shown} of ${rows.length}` : "Nothing matches. Try fewer words.";
  }

  function order() {
    const column = Math.abs(sort) - 1;
    const compare = (one, other) => {
      const [a, b] = [one.cells[column], other.cells[column]];
      if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent; // empty cells stay last
      return Math.sign(sort) * (a.dataset.key && b.dataset.key ? a.dataset.key - b.dataset.key : byName(a.textContent, b.textContent));
    };
    headers.forEach((header, at) => (header.ariaSort = at === column ? (sort > 0 ? "ascending" : "descending") : null));
    body.replaceChildren();
    for (const row of sort ? [...rows].sort(compare) : rows) body.append(row);
  }

  const remember = () => inAddress && history.replaceState(null, "", `#${new URLSearchParams({ q: input.value, sort })}`);
  input.addEventListener("input", () => {
    search();
    remember();
  });
  headers.forEach((header, at) =>
    header.addEventListener("click", () => {
      sort = sort === at + 1 ? -sort : sort === -(at + 1) ? 0 : at + 1;
      order();
      remember();
    }),
  );
  search();
  if (sort) order();
}
