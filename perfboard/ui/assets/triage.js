// Turns a click on a button of the triage form into a request for triage_form.py.
// The note and the link are read from the fields themselves: Dash learns of a keystroke later than of a click after it.
window.dash_clientside = {
  ...window.dash_clientside,
  triage: {
    request(clicks, alert, seen) {
      if (!clicks.some(Boolean)) return dash_clientside.no_update;
      const [note, link] = ["triage-note", "triage-link"].map((id) => document.getElementById(id).value);
      // The counts of clicks make a repeated decision a new value, which Dash would otherwise not send.
      const button = dash_clientside.callback_context.triggered_id.triage;
      return JSON.stringify({ alert: Number(alert), seen, button, note, link, clicks });
    },
  },
};
