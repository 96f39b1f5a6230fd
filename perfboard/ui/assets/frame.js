// Moves between pages without a reload, and keeps the tab's title and the keyboard's focus in step.
window.perfboard = {
  ...window.perfboard,

  // Opens an address of the dashboard, as a new entry in the browser's history.
  go(href) {
    const { root } = document.documentElement.dataset;
    if (!href.startsWith(`${root}/`)) href = root + href;
    if (new URL(href, location).href !== location.href) history.pushState(null, "", href);
    dispatchEvent(new PopStateEvent("popstate")); // which dcc.Location listens for
  },

  // Writes a view's state into the address without drawing the page again. An empty value is left out.
  remember(state) {
    const url = new URL(location);
    for (const [name, value] of Object.entries(state)) {
      if (value === null || value === undefined || value === "") url.searchParams.delete(name);
      else url.searchParams.set(name, value);
    }
    history.replaceState(null, "", url);
    dispatchEvent(new Event("remembered"));
  },
};

// dcc.Location does not see what `remember` writes, so it would miss a return to the address that it last saw. Reload then.
(() => {
  const address = () => location.pathname + location.search;
  let routed = address();
  let isRewritten = false;
  addEventListener("remembered", () => (isRewritten = address() !== routed));
  addEventListener("popstate", () => {
    if (isRewritten && address() === routed) location.reload();
    [routed, isRewritten] = [address(), false];
  });
})();

window.dash_clientside = {
  ...window.dash_clientside,
  frame: {
    // Opens the address in the `customdata` of a chart's point that was clicked.
    followPoint() {
      const href = dash_clientside.callback_context.triggered[0]?.value?.points?.[0]?.customdata;
      if (typeof href === "string" && /^\/(?![/\\])/.test(href)) perfboard.go(href);
    },
  },
};

// Follows plain clicks on the dashboard's own links without a reload.
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href]");
  const isPlain = !(event.defaultPrevented || event.button || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey);
  if (!link || !isPlain || link.hasAttribute("target") || link.hasAttribute("download")) return;
  const href = link.getAttribute("href");
  if (!/^\/(?![/\\])/.test(href)) return;
  event.preventDefault();
  perfboard.go(href);
});

// Tells the sign-in form which page to come back to.
addEventListener("click", ({ target }) => {
  const link = target.closest?.("a.signs-in");
  if (link) link.search = new URLSearchParams({ next: location.pathname + location.search });
});

// When the server refuses a callback, Dash would go on showing the last page. If a sign-in has ended, a reload brings the form.
(() => {
  const { fetch } = window;
  window.fetch = async (...request) => {
    const response = await fetch(...request);
    if (!response.url.includes("/_dash-update-component")) return response;
    if (response.headers.get("WWW-Authenticate")?.includes("perfboard")) location.reload();
    else if (response.ok) document.getElementById("refusal")?.remove();
    else if ([403, 503].includes(response.status)) {
      const banner = document.getElementById("refusal") ?? document.createElement("p");
      const textContent = (await response.clone().text()).slice(0, 300);
      document.body.prepend(Object.assign(banner, { id: "refusal", className: "banner worse", role: "alert", textContent }));
    }
    return response;
  };
})();

// Gives the tab the title of each new page, and moves the focus and the view to its top.
(() => {
  let shown = null; // the path and the heading of the page that was drawn last
  new MutationObserver(() => {
    const page = document.getElementById("page");
    const heading = page?.querySelector("h1, h2")?.textContent;
    if (!heading || location.pathname + heading === shown) return;
    document.title = `${heading} · perfboard`;
    if (shown) {
      page.focus({ preventScroll: true });
      scrollTo(0, 0);
    }
    shown = location.pathname + heading;
  }).observe(document.documentElement, { childList: true, subtree: true, characterData: true });
})();
