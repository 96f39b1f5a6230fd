// Reads the note and the link from the fields themselves: Dash learns of a keystroke later than of a click after it.
window.dash_clientside = {
  ...window.dash_clientside,
  triage: {
    request(clicks, alert, seen) {
      if (!clicks.some(Boolean)) return dash_clientside.no_update;
      const [note, link] = ["triage-note", "triage-link"].map((id) => document.getElementById(id).value);
      // With the clicks, the same decision twice is two requests.
      const button = dash_clientside.callback_context.triggered_id.triage;
      return JSON.stringify({ alert: Number(alert), seen, button, note, link, clicks });
    },
  },
};
