// Defines <flame-graph>, which draws the data of `flame_data` in why/profiles.py. It needs no Dash and no library:
// plotly's icicle cannot be used with a keyboard, and would add megabytes to a comparison's file.
customElements.define(
  "flame-graph",
  class extends HTMLElement {
    static NARROWEST = 0.002; // of the width; narrower bars appear on zooming in
    static LABELLED = 0.015; // of the width; a narrower bar has no room for text
    static NOTABLE = 0.1; // of the largest change; a bar that changed by more has an arrow

    connectedCallback() {
      if (this.frames) return;
      this.read(JSON.parse(this.dataset.profile));
      const find = (selector) => this.querySelector(selector);
      [this.bars, this.input, this.status, this.pointed] = [".bars", "input", "[role=status]", ".pointed"].map(find);
      this.side = this.root.costs.length - 1;
      this.top = this.current = this.root;
      this.listen();
      this.draw();
    }

    read({ functions, frames }) {
      this.frames = frames.map(([caller, position, costs, change, levels]) => {
        const [name, place, rank] = functions[position];
        const text = `${name} ${place}`.toLowerCase();
        return { caller, name, place, rank, text, costs, change, levels, rise: costs.at(-1) - costs[0], callees: [] };
      });
      for (const frame of this.frames) {
        frame.caller = this.frames[frame.caller];
        frame.depth = frame.caller ? frame.caller.depth + 1 : 0;
        frame.caller?.callees.push(frame);
      }
      [this.root] = this.frames;
      // Where little has changed, the noise must not get the strongest colour.
      this.scale = Math.max(0.1 * Math.max(...this.root.costs), ...this.frames.map(({ rise }) => Math.abs(rise)));
    }

    listen() {
      const actions = {
        reset: () => this.zoom(this.root),
        cause: () => this.zoomToFirst(this.frames.filter(({ rank }) => rank === 1).sort((a, b) => b.rise - a.rise)),
        side: () => this.showSide(1 - this.side),
      };
      this.addEventListener("click", ({ target }) => (target.frame ? this.zoom(target.frame) : actions[target.name]?.()));
      for (const name of ["pointerover", "focusin"]) {
        this.bars.addEventListener(name, ({ target }) => target.frame && (this.pointed.textContent = target.title));
      }
      this.bars.addEventListener("keydown", (event) => this.move(event));
      this.input.addEventListener("input", () => this.draw());
      this.input.addEventListener("keydown", (event) => {
        if (event.key !== "Enter") return;
        event.preventDefault(); // or the key would also press the bar that gets the focus
        this.zoomToFirst(this.matches(this.root).sort((a, b) => this.cost(b) - this.cost(a)));
      });
    }

    cost(frame) {
      return frame.costs[this.side];
    }

    showSide(side) {
      this.side = side;
      this.querySelector("[name=side]").ariaPressed = String(side === 0);
      while (this.top.caller && !this.cost(this.top)) this.top = this.top.caller;
      this.current = this.top;
      this.draw();
    }

    zoomToFirst([frame]) {
      if (frame) this.zoom(frame);
    }

    zoom(frame) {
      if (!this.cost(frame) && frame.costs.length > 1) this.showSide(1 - this.side); // it ran on the other side only
      this.top = this.current = frame;
      this.draw();
      const viewport = this.bars.parentElement;
      viewport.scrollTop = frame.bar.offsetTop - viewport.clientHeight / 4;
      frame.bar.focus({ preventScroll: true });
    }

    move(event) {
      const { frame } = event.target;
      if (!frame) return;
      const row = this.drawn.filter(({ depth }) => depth === frame.depth);
      const below = frame.callees.filter((callee) => this.drawn.includes(callee));
      const next = {
        ArrowUp: frame.caller,
        ArrowDown: below.sort((a, b) => this.cost(b) - this.cost(a))[0],
        ArrowLeft: row[row.indexOf(frame) - 1],
        ArrowRight: row[row.indexOf(frame) + 1],
      };
      if (event.key === "Escape") return this.zoom(this.root);
      if (!(event.key in next)) return;
      event.preventDefault();
      this.current.bar.tabIndex = -1;
      this.current = next[event.key] ?? frame;
      this.current.bar.tabIndex = 0;
      this.current.bar.focus();
    }

    isMatch(frame) {
      return this.words.length > 0 && this.words.every((word) => frame.text.includes(word));
    }

    // Returns the outermost frames that match the search, so that no cost is counted twice.
    matches(frame) {
      return this.isMatch(frame) ? [frame] : frame.callees.flatMap((callee) => this.matches(callee));
    }

    draw() {
      this.words = this.input.value.toLowerCase().split(/\s+/).filter(Boolean);
      this.drawn = [];
      for (let frame = this.top.caller; frame; frame = frame.caller) this.addBar(frame, 0, 1).classList.add("above");
      this.place(this.top, 0, 1);
      if (!this.drawn.includes(this.current)) this.current = this.top;
      this.current.bar.tabIndex = 0; // the graph is one stop for the tab key
      this.bars.style.setProperty("--rows", Math.max(...this.drawn.map(({ depth }) => depth)) + 1);
      this.bars.classList.toggle("searched", this.words.length > 0);
      this.bars.replaceChildren(...this.drawn.map(({ bar }) => bar));
      this.querySelector("[name=reset]").disabled = this.top === this.root;
      this.pointed.textContent = this.top.bar.title;

      const found = this.matches(this.root);
      const share = found.reduce((sum, frame) => sum + this.cost(frame), 0) / (this.cost(this.root) || 1);
      const summary = found.length ? `${(100 * share).toFixed(1)}% matches. Enter zooms in.` : "Nothing matches.";
      this.status.textContent = this.words.length ? summary : "";
    }

    place(frame, left, width) {
      this.addBar(frame, left, width);
      for (const callee of frame.callees) {
        const share = (width * this.cost(callee)) / this.cost(frame);
        if (share >= this.constructor.NARROWEST) this.place(callee, left, share);
        left += share;
      }
    }

    addBar(frame, left, width) {
      const strength = Math.abs(frame.rise) / this.scale;
      const arrow = frame.rise > 0 ? "▲" : "▼";
      const label = strength >= this.constructor.NOTABLE ? `${arrow} ${frame.name}  ${frame.change}` : frame.name;
      const bar = Object.assign(document.createElement("button"), {
        frame,
        tabIndex: -1,
        title: [frame.name, frame.place, frame.levels, frame.change].filter(Boolean).join(" · "),
        textContent: width >= this.constructor.LABELLED ? label : "",
        className: frame.rise > 0 ? "rose" : "fell",
      });
      bar.classList.toggle("blamed", frame.rank > 0);
      bar.classList.toggle("match", this.isMatch(frame));
      const colour = `${Math.round(100 * strength ** 0.7)}%`;
      bar.style.cssText = `left:${100 * left}%;width:${100 * width}%;--depth:${frame.depth};--strength:${colour}`;
      this.drawn.push(frame);
      return (frame.bar = bar);
    }
  },
);
