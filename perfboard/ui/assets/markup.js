// Defines the Dash component of markup.py, which shows HTML that a template has already escaped.
window.perfboard_markup = {
  Markup: ({ html }) => React.createElement("div", { dangerouslySetInnerHTML: { __html: html } }),
};
