// A sliding window over a conversation of any length. It loads pages on scroll, and follows new
// items.

import { address, call, Stream } from "./api.js";
import { layOut } from "./folds.js";
import { morph } from "./morph.js";
import { parse } from "./times.js";
import { toast } from "./toasts.js";

const LOAD_WITHIN_PX = 600;
const AT_END_WITHIN_PX = 40;
const ITEMS_KEPT_WHILE_FOLLOWING = 1000;
const MOST_ITEMS_FOLDED_UNASKED = 200;

const seqOf = (item) => Number(item.dataset.seq);
const revisionOf = (item) => Number(item.dataset.revision);
// A collapsed group does not get taller, so loading on scroll would fetch all of it, however long.
const isLongFold = (row) => row.matches(".group:not([open])") && row.lastChild.childElementCount >= MOST_ITEMS_FOLDED_UNASKED;

export class Timeline extends EventTarget {
  /** The search text that the server highlights in the loaded items. */
  query = "";
  #items = new Map();
  #window = 0; // Incremented when the window jumps, so that responses in flight are ignored.
  #loading = false;
  #following = true;
  #followedTo = 0;

  constructor(root, scroller, { start, earlier, later, latest }) {
    super();
    Object.assign(this, { root, scroller, start, earlier, later, latest, id: root.dataset.id });
    this.path = `/conversations/${encodeURIComponent(this.id)}`;
    this.epoch = Number(root.dataset.epoch);
    this.revision = Number(root.dataset.revision);
    this.hasOlder = "hasOlder" in root.dataset;
    this.hasNewer = false;
    this.stream = new Stream(
      () => address(`${this.path}/items`, { revision: this.revision, query: this.query }),
      (batch) => this.#applyChanges(batch),
      ({ status }) => status === "OUT_OF_RANGE" && this.#reloadFromEnd(),
    );
    scroller.addEventListener("scroll", () => this.#scrolled(), { passive: true });
    start.addEventListener("click", () => this.#showStart().catch(showFailure));
    latest.addEventListener("click", () => this.showEnd());
    earlier.addEventListener("click", () => this.#load("before"));
    later.addEventListener("click", () => this.#load("after"));
    root.addEventListener("toggle", ({ target }) => this.#fillIfOpen(target.closest(".item")), true);
    root.addEventListener("click", ({ target }) => {
      if (target.closest("summary")) this.#following = false; // Otherwise the row would expand upwards.
      if (target.matches("[data-shows-all]")) this.loadWhole(target.closest(".item")).catch(showFailure);
    });
    new ResizeObserver(() => this.#following && this.#toEnd()).observe(scroller);
    this.#change(() => this.#put([...root.children]));
    this.stream.restart();
  }

  get items() {
    return [...this.#items.values()].sort((a, b) => seqOf(a) - seqOf(b));
  }

  itemAt(seq) {
    return this.items.find((item) => seqOf(item) === seq);
  }

  /** The first item in view. */
  get place() {
    const top = this.scroller.getBoundingClientRect().top;
    return this.items.find((item) => item.checkVisibility() && item.getBoundingClientRect().bottom > top);
  }

  showEnd() {
    return this.#moveTo({}, this.query, true).catch(showFailure);
  }

  /** Loads the items around `seq`, with `query` highlighted, unless they are loaded already. */
  async show(seq, query) {
    if (query === this.query && this.itemAt(seq)) return void this.#window++;
    await this.#moveTo({ around: seq, epoch: this.epoch }, query, false);
  }

  /** Highlights another query, or none, and keeps the scroll position. */
  async mark(query) {
    if (query === this.query) return void this.#window++;
    const place = this.place ?? this.items.at(-1);
    if (this.#following || !place) await this.#moveTo({}, query, true);
    else await this.show(seqOf(place), query);
    this.#scrolled();
  }

  scrollTo(element) {
    this.#following = false;
    element.scrollIntoView({ block: "center", inline: "nearest" });
    this.#scrolled();
  }

  async loadWhole(item) {
    const { query } = this;
    const { html } = await call(address(`${this.path}/item`, { id: decodeURIComponent(item.dataset.id), query }));
    if (query === this.query && item.isConnected) this.#change(() => this.#put([...parse(html).children]));
  }

  async #showStart() {
    if (await this.#moveTo({ after: 0 }, this.query, false)) this.scrollTo(this.root.firstElementChild);
  }

  async #moveTo(cursor, query, following) {
    const mine = ++this.#window;
    const page = await call(address(`${this.path}/items`, { ...cursor, query }));
    if (mine !== this.#window) return false;
    this.#window++;
    const { epoch, revision, hasOlder, hasNewer } = page;
    const fresh = [...parse(page.html).children];
    const kept = new Set(epoch === this.epoch ? fresh.map((item) => item.dataset.id) : []);
    Object.assign(this, { epoch, revision, hasOlder, hasNewer, query });
    this.#following = following || page.cursorReset;
    this.#change(() => {
      for (const id of this.#items.keys()) if (!kept.has(id)) this.#items.delete(id);
      this.#put(fresh, { force: true });
    });
    this.stream.restart();
    return true;
  }

  /** Reloads from the end, when the stream cannot resume or is too far behind. */
  async #reloadFromEnd() {
    this.stream.stop();
    if (!(await this.showEnd())) this.stream.restart();
    this.dispatchEvent(new Event("matched"));
  }

  async #extend(side) {
    const mine = this.#window;
    const cursor = seqOf(this.items.at(side === "before" ? 0 : -1));
    const page = await call(address(`${this.path}/items`, { [side]: cursor, epoch: this.epoch, query: this.query }));
    if (mine !== this.#window) return;
    if (page.cursorReset) return this.showEnd();
    this.#revealHead();
    if (side === "before") this.hasOlder = page.hasOlder;
    else this.hasNewer = page.hasNewer;
    this.#change(() => this.#put([...parse(page.html).children]));
    if (page.revision < this.revision) {
      // While this page was in flight, the stream skipped changes outside the window. Replay them.
      this.revision = page.revision;
      this.stream.restart();
    }
  }

  #applyChanges({ html, epoch, revision, caughtUp }) {
    if (!caughtUp && this.#following) return void this.#reloadFromEnd();
    this.epoch = epoch;
    this.revision = revision;
    const changed = [...parse(html).children];
    if (!changed.length) return;
    const first = this.hasOlder && this.#items.size ? seqOf(this.items[0]) : 0;
    const belongs = (item) => this.#items.has(item.dataset.id) || (!this.hasNewer && seqOf(item) > first);
    const marked = changed.some((item) => [item, this.#items.get(item.dataset.id)].some((it) => it?.querySelector("mark")));
    this.#change(() => {
      this.#put(changed.filter(belongs));
      const crowded = this.#following && this.#items.size > 2 * ITEMS_KEPT_WHILE_FOLLOWING;
      const surplus = crowded ? this.items.slice(0, -ITEMS_KEPT_WHILE_FOLLOWING) : [];
      for (const item of surplus) this.#items.delete(item.dataset.id);
      this.hasOlder ||= surplus.length > 0;
    });
    if (marked) this.dispatchEvent(new Event("matched"));
  }

  #put(items, { force = false } = {}) {
    for (const fresh of items) {
      const old = this.#items.get(fresh.dataset.id);
      if (!old) {
        this.#items.set(fresh.dataset.id, fresh);
      } else if (force || revisionOf(fresh) >= revisionOf(old)) {
        // An open row keeps its old body until the new one has come.
        const body = old.querySelector("[open] > .body");
        if (body) fresh.querySelector("[data-bodiless]")?.append(body.cloneNode(true));
        old.className = fresh.className;
        Object.assign(old.dataset, fresh.dataset);
        morph(old, fresh);
        this.#fillIfOpen(old);
      }
    }
  }

  async #fillIfOpen(item) {
    if (!item?.querySelector("[open][data-bodiless]") || item.ariaBusy) return;
    const { query } = this;
    const revision = revisionOf(item);
    item.ariaBusy = "true";
    await this.loadWhole(item).catch(showFailure);
    item.ariaBusy = null;
    if (query !== this.query || revision !== revisionOf(item)) this.#fillIfOpen(item);
  }

  /** Applies a change to the items, and keeps the scroll position on the same item. */
  #change(apply) {
    if (!this.#following) this.#revealHead(); // The change might reveal it, and move what is in view.
    const item = this.#following ? null : this.place;
    // With only folded rows in view, the last row is the one that older items do not move.
    const anchor = item ?? this.root.lastElementChild;
    const before = anchor?.getBoundingClientRect().top;
    apply();
    layOut(this.root, this.items);
    this.earlier.hidden = !this.hasOlder;
    this.later.hidden = !this.hasNewer;
    if (this.#following) {
      this.#toEnd();
    } else if (anchor?.isConnected) {
      // A hidden anchor has been collapsed into a group.
      const row = anchor.checkVisibility() ? anchor : anchor.closest(".group");
      this.scroller.scrollTop += (row ?? anchor).getBoundingClientRect().top - before;
    }
    this.dispatchEvent(new Event("changed"));
    this.#loadNearEdges();
  }

  /** A page that opens at the end of long output hides the start of its first item, which is slow to lay out. */
  #revealHead() {
    const head = this.root.querySelector("[data-head][hidden]");
    if (!head) return;
    const { scrollTop, scrollHeight } = this.scroller;
    head.hidden = false;
    this.scroller.scrollTop = scrollTop + this.scroller.scrollHeight - scrollHeight;
  }

  #toEnd() {
    this.scroller.scrollTop = this.scroller.scrollHeight;
    this.#followedTo = this.scroller.scrollTop;
  }

  get #pixelsToEnd() {
    return this.scroller.scrollHeight - this.scroller.scrollTop - this.scroller.clientHeight;
  }

  get #atEnd() {
    return !this.hasNewer && this.#pixelsToEnd < AT_END_WITHIN_PX;
  }

  #scrolled() {
    // A shrinking viewport also moves the end away, so only scrolling up stops the following. It
    // does not resume during a search, since new items would push the match out of view.
    if (this.#following) this.#following = this.#atEnd || this.scroller.scrollTop >= this.#followedTo;
    else this.#following = this.#atEnd && !this.query;
    this.#loadNearEdges();
  }

  #loadNearEdges() {
    if (this.scroller.scrollTop < LOAD_WITHIN_PX) this.#revealHead();
    this.latest.hidden = this.#following || this.#atEnd;
    this.start.hidden = this.latest.hidden || (!this.hasOlder && this.scroller.scrollTop < LOAD_WITHIN_PX);
    const { firstElementChild: first, lastElementChild: last } = this.root;
    if (!first) return;
    if (this.hasOlder && this.scroller.scrollTop < LOAD_WITHIN_PX && !isLongFold(first)) this.#load("before");
    else if (this.hasNewer && this.#pixelsToEnd < LOAD_WITHIN_PX && !isLongFold(last)) this.#load("after");
  }

  async #load(side) {
    if (this.#loading) return;
    this.#loading = true;
    const loaded = await this.#extend(side).then(() => true, showFailure);
    this.#loading = false;
    if (loaded) this.#loadNearEdges();
  }
}

function showFailure({ message }) {
  toast(message, { failure: true });
}
