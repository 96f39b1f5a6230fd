// Draws each of a page's figures when it comes into view; a model's page can have a hundred.
(() => {
  const { config, figures } = JSON.parse(document.getElementById("figures").textContent);
  const places = [...document.querySelectorAll(".figure")];

  async function draw(place) {
    const { data, layout } = figures[places.indexOf(place)];
    await Plotly.newPlot(place, data, layout, config);
    place.on("plotly_click", ({ points: [point] }) => point.customdata && location.assign(point.customdata));
  }

  const observer = new IntersectionObserver(
    (entries) => {
      for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
        observer.unobserve(target);
        draw(target);
      }
    },
    { rootMargin: "1500px" },
  );
  places.forEach((place) => observer.observe(place));
})();
