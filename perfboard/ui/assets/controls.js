// Handles the inputs of Compare, Benchmark and Explorer, each of which writes its value into the address.
(() => {
  const SHOWN_OPTIONS = 100;
  const TYPING_MS = 200;
  const triggered = () => dash_clientside.callback_context.triggered[0]?.value;
  const inputs = () => dash_clientside.callback_context.inputs_list[0];

  function open(path, state, kept = location.search) {
    const query = new URLSearchParams(kept);
    for (const [name, value] of Object.entries(state)) value ? query.set(name, value) : query.delete(name);
    perfboard.go(`${path}?${query}`);
  }

  const compare = (base, head) => open(`${document.documentElement.dataset.root}/compare`, { base, head }, "");

  // Asks for the first page of the grid's rows under a new search, filter or order.
  let waiting;
  function relist(state, delay = 0) {
    perfboard.remember({ ...state, page: null });
    const value = location.pathname + location.search;
    clearTimeout(waiting);
    waiting = setTimeout(() => dash_clientside.set_props("grid-address", { value }), delay);
  }
  addEventListener("popstate", () => clearTimeout(waiting));
  // A callback of Dash's could come after the page has been left, and write the search into the next one's address.
  addEventListener("input", ({ target }) => target.id === "search" && relist({ q: target.value }, TYPING_MS));

  window.perfboard = { ...window.perfboard, relist };

  window.dash_clientside = {
    ...window.dash_clientside,
    controls: {
      filter() {
        const query = new URLSearchParams(location.search);
        const changed = inputs().filter(({ id, value }) => (value ?? "") !== (query.get(id.filter) ?? ""));
        if (changed.length) relist(Object.fromEntries(changed.map(({ id, value }) => [id.filter, value])));
      },

      pick() {
        if (inputs().every(({ id, value }) => value === id.drawn)) return;
        const state = inputs().map(({ id, value }) => [id.picker, value.trim()]);
        open(location.pathname, { ...Object.fromEntries(state), page: null });
      },

      openPoint(click, figure) {
        const point = click?.points.find((point) => point.customdata);
        if (point) open(location.pathname, { commit: point.customdata, of: figure.data[point.curveNumber].meta });
      },

      openRange(selection, figure) {
        const [from, to] = [...(selection?.range?.x ?? [])].sort((a, b) => a - b);
        const inside = figure.data
          .flatMap((trace) => (trace.customdata ?? []).map((commit, at) => [trace.x[at], commit]))
          .filter(([x]) => from <= x && x <= to)
          .sort((a, b) => a[0] - b[0]);
        const [base, head] = [inside[0]?.[1], inside.at(-1)?.[1]];
        if (base !== head) compare(base, head);
      },

      compareRange(clicks, base, head) {
        if (!triggered()) return;
        perfboard.remember({ base, head });
        compare(base, head);
      },
    },
  };

  window.dashMantineFunctions = {
    ...window.dashMantineFunctions,
    // Drawing thousands of options takes seconds, so the list ends by saying how many more there are.
    firstMatches({ options, search }) {
      const wanted = search.trim().toLowerCase();
      const found = options.filter(
        ({ value, label }) => label.toLowerCase().includes(wanted) || (/^[0-9a-f]{9,}$/.test(wanted) && value.startsWith(wanted.slice(0, 12))),
      );
      const more = { value: "\n", label: `Type to search ${(found.length - SHOWN_OPTIONS).toLocaleString("en")} more`, disabled: true };
      return found.length > SHOWN_OPTIONS ? [...found.slice(0, SHOWN_OPTIONS), more] : found;
    },
  };

  // Selects a picker's label on focus, so that typing starts a search instead of adding to it.
  for (const type of ["focusin", "click"]) {
    addEventListener(type, ({ target }) => target.matches?.(".mantine-Select-input") && target.select());
  }

  async function copy(text) {
    if (navigator.clipboard) return navigator.clipboard.writeText(text);
    // A page that is served over plain HTTP to another host has no clipboard API.
    const area = document.body.appendChild(Object.assign(document.createElement("textarea"), { value: text }));
    area.select();
    const done = document.execCommand("copy");
    area.remove();
    if (!done) throw new Error("not copied");
  }

  // A button of class `copies` copies the text at the address in its value. If the browser refuses, the text is opened.
  document.addEventListener("click", async (event) => {
    const button = event.target.closest?.("button.copies");
    if (!button) return;
    try {
      const response = await fetch(button.value);
      if (!response.ok) throw new Error(response.statusText);
      await copy(await response.text());
      button.dataset.done = "✓ Copied";
      setTimeout(() => delete button.dataset.done, 2500);
    } catch {
      location.assign(button.value);
    }
  });
})();
