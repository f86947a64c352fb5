// The find bar. It searches the stored conversation, and steps from the newest match to the oldest.

import { address, call } from "./api.js";
import { unfold } from "./folds.js";

const SHORTEST_QUERY = 2;
const TYPING_MS = 150;
const RECOUNT_MS = 1000;

/** The hits of one query, newest first, as far as they have been fetched. */
class Search {
  hits = [];
  #token = "";
  complete = false;

  constructor(conversationId, query) {
    Object.assign(this, { conversationId, query });
  }

  async fetchMore() {
    const { conversationId, query } = this;
    const page = await call(address("/v1/search", { conversationId, query, pageSize: 200, pageToken: this.#token }));
    if (!this.#token) Object.assign(this, { total: page.total, capped: page.capped });
    this.hits.push(...page.hits.map(({ seq, count }) => ({ seq: Number(seq), count })));
    this.#token = page.nextPageToken;
    this.complete = !page.nextPageToken;
  }

  get loadedCount() {
    return this.hits.reduce((sum, { count }) => sum + count, 0);
  }

  /**
   * Returns the hit that holds a match, and the index of the match's <mark>. Position 0 is the
   * newest match.
   */
  locate(position) {
    let left = position;
    for (const hit of this.hits) {
      if (left < hit.count) return { ...hit, mark: hit.count - 1 - left };
      left -= hit.count;
    }
  }

  label(position) {
    const figure = (count) => count.toLocaleString("en-US");
    const [total, more] = position < this.total ? [this.total, this.capped] : [this.loadedCount, !this.complete];
    return `${figure(position + 1)} of ${figure(total)}${more ? "+" : ""}`;
  }

  positionOf({ seq, mark }) {
    const newer = this.hits.filter((hit) => hit.seq > seq).reduce((sum, { count }) => sum + count, 0);
    const hit = this.hits.find((hit) => hit.seq === seq);
    return Math.min(newer + (hit ? Math.max(0, hit.count - 1 - mark) : 0), this.loadedCount - 1);
  }
}

export class FindBar {
  #search = null; // The current search. Responses for any other are ignored.
  #position = 0;
  #current = null;
  #steps = Promise.resolve();
  #typing = 0;
  #recount = 0;

  constructor(form, timeline) {
    Object.assign(this, { form, timeline, input: form.querySelector("input"), output: form.querySelector("output") });
    this.input.addEventListener("input", () => this.#typed());
    form.addEventListener("submit", (event) => event.preventDefault());
    form.addEventListener("keydown", (event) => {
      if (event.key === "Escape") {
        event.preventDefault(); // The browser would empty the field.
        this.close();
      }
      if (event.key === "Enter" && event.target === this.input && !event.isComposing) this.step(event.shiftKey ? -1 : 1);
    });
    form.elements.older.onclick = () => this.step(1);
    form.elements.newer.onclick = () => this.step(-1);
    form.elements.close.onclick = () => this.close();
    timeline.addEventListener("changed", () => this.#highlight());
    timeline.addEventListener("matched", () => this.#countAgainSoon());
  }

  open() {
    const wasClosed = this.form.hidden;
    this.form.hidden = false;
    this.input.select();
    this.input.focus();
    if (wasClosed) this.find();
  }

  close() {
    this.form.hidden = true;
    this.#forget();
    this.timeline.mark("").catch(() => {});
    this.timeline.scroller.focus();
  }

  /** Searches for what is typed, and goes to the newest match, or to the one given. */
  find(start = null, { reveal = true } = {}) {
    const query = this.input.value;
    this.#forget({ quietly: !reveal });
    if ([...query].length < SHORTEST_QUERY) return void this.timeline.mark("").catch(() => {});
    const search = (this.#search = new Search(this.timeline.id, query));
    const { revision } = this.timeline;
    this.#position = -1;
    this.#steps = Promise.resolve();
    this.#enqueue(async () => {
      do await search.fetchMore();
      while (search === this.#search && start && !search.complete && (search.hits.at(-1)?.seq ?? Infinity) > start.seq);
      if (search !== this.#search) return;
      if (search.hits.length) {
        await this.#goTo(start ? search.positionOf(start) : 0, reveal);
      } else {
        this.output.textContent = "No matches";
        await this.timeline.mark(query); // A match may still arrive.
      }
      // Items that arrived after the count were not highlighted, so they fired no "matched" event.
      if (reveal && search === this.#search && revision !== this.timeline.revision) this.#countAgainSoon();
    });
  }

  step(by) {
    if (this.#typing) return this.find();
    const search = this.#search;
    this.#enqueue(async () => {
      const position = this.#position + by;
      // Wrapping to the oldest match takes all the pages.
      while (search === this.#search && !search.complete && (position < 0 || position >= search.loadedCount)) {
        if (position < 0) this.output.textContent = `Counting: ${search.loadedCount.toLocaleString("en-US")}`;
        await search.fetchMore();
      }
      if (search !== this.#search || !search.hits.length) return;
      await this.#goTo((position + search.loadedCount) % search.loadedCount, true);
    });
  }

  #enqueue(work) {
    const search = this.#search;
    this.#steps = this.#steps
      .then(() => search && search === this.#search && work())
      .catch(({ message }) => {
        if (search === this.#search) this.output.textContent = message;
      });
  }

  async #goTo(position, reveal) {
    const search = this.#search;
    const match = search.locate(position);
    if (reveal) {
      await this.timeline.show(match.seq, search.query);
      const item = this.timeline.itemAt(match.seq);
      if (search !== this.#search) return;
      if (item?.querySelectorAll("mark").length < match.count) await this.timeline.loadWhole(item);
      if (search !== this.#search) return;
    }
    this.#position = position;
    this.#current = match;
    const mark = this.#highlight();
    if (reveal && mark) {
      unfold(mark);
      this.timeline.scrollTo(mark);
    }
    this.output.textContent = search.label(position);
  }

  #highlight() {
    this.timeline.root.querySelector("mark.current")?.classList.remove("current");
    const mark = this.#current && this.timeline.itemAt(this.#current.seq)?.querySelectorAll("mark")[this.#current.mark];
    mark?.classList.add("current");
    return mark;
  }

  #typed() {
    this.#forget();
    this.#typing = setTimeout(() => this.find(), TYPING_MS);
  }

  #countAgainSoon() {
    this.#recount ||= setTimeout(() => this.#enqueue(() => this.find(this.#current, { reveal: false })), RECOUNT_MS);
  }

  #forget({ quietly = false } = {}) {
    clearTimeout(this.#typing);
    clearTimeout(this.#recount);
    this.#typing = this.#recount = 0;
    this.#search = null;
    if (quietly) return;
    this.#current = null;
    this.output.textContent = "";
    this.#highlight();
  }
}
