// Sets `data-theme` on the root: the theme that was chosen with the switch, else the system's. It needs no Dash.
(() => {
  const KEY = "mantine-color-scheme-value"; // Mantine's controls follow the same entry
  const root = document.documentElement;
  const prefersDark = matchMedia("(prefers-color-scheme: dark)");
  const system = () => (prefersDark.matches ? "dark" : "light");
  let chosen = null;
  try {
    chosen = localStorage.getItem(KEY);
  } catch {
    // Storage is switched off, so a choice lasts until the page is left.
  }

  function apply() {
    root.dataset.theme = root.dataset.mantineColorScheme = ["light", "dark"].includes(chosen) ? chosen : system();
  }

  function toggle() {
    const wanted = root.dataset.theme === "dark" ? "light" : "dark";
    chosen = wanted === system() ? "auto" : wanted; // switching back follows the system again
    apply();
    try {
      localStorage.setItem(KEY, chosen);
      dispatchEvent(new StorageEvent("storage", { key: KEY, newValue: chosen, storageArea: localStorage }));
    } catch {
      // As above.
    }
  }

  apply();
  prefersDark.addEventListener("change", apply);
  addEventListener("click", (event) => event.target.closest?.(".theme-switch") && toggle());
  addEventListener("storage", (event) => {
    if (event.key !== KEY) return;
    chosen = event.newValue;
    apply();
  });
})();
