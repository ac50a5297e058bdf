// Draws the report from its JSON. Users' text only ever becomes text nodes.
(() => {
  "use strict";
  const data = JSON.parse(document.getElementById("data").textContent);
  const [KEPT, DROPPED, INK] = ["#2a6fdb", "#d9593d", "#1c2430"];
  const PALETTE = [KEPT, "#e5a03c", "#3aa581", "#8b68cc", "#d9668f", "#52b5d6", "#95a63c", "#a5764f", "#45518f", "#c95a4a", "#2f7d7d", "#a0a8b5"];
  Object.assign(Chart.defaults, { animation: false, maintainAspectRatio: false, color: "#66707f", borderColor: "#eef0f3" });
  Object.assign(Chart.defaults.plugins.legend.labels, { boxWidth: 10, boxHeight: 10 });
  Chart.defaults.font.family = "system-ui, sans-serif";

  const whole = (n) => n.toLocaleString("en-US");
  const short = (n) => n.toLocaleString("en-US", { maximumSignificantDigits: 6 });
  const compact = (n) => n.toLocaleString("en-US", { notation: "compact" });
  const percent = (part, all) => `${((100 * part) / (all || 1)).toFixed(1)}%`;
  const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
  const bytes = (n, power = Math.min(Math.floor(Math.log10(n || 1) / 3), 4)) =>
    `${+(n / 1000 ** power).toPrecision(3)} ${["B", "kB", "MB", "GB", "TB"][power]}`;

  function node(name, ...children) {
    const [tag, ...classes] = name.split(".");
    const made = document.createElement(tag || "div");
    made.classList.add(...classes);
    made.append(...children.flat(2).filter((child) => child || child === 0));
    return made;
  }

  function section(title, lead, ...children) {
    const made = Object.assign(node("section", node("h2", title), node("p.soft", lead), children), { id: title.split(" ")[0] });
    document.querySelector("main").append(made);
    document.querySelector("nav").append(Object.assign(node("a", title), { href: `#${made.id}` }));
  }

  function table([header, ...rows]) {
    const numeric = header.map((_, n) => n > 0 && rows.every((row) => /^(-?[\d.,]+ ?(%|[kMGT]?B)?)?$/.test(row[n])));
    const line = (cell) => (row) => node("tr", row.map((text, n) => node(cell + (numeric[n] ? ".number" : ""), text)));
    return node(".scroll", node("table", line("th")(header), rows.map(line("td"))));
  }

  // A chart is drawn once its box is in the page and has a size.
  function chart(height, config) {
    const box = node(".chart", node("canvas"));
    box.style.height = `${height}px`;
    queueMicrotask(() => (box.chart = new Chart(box.firstChild, config)));
    return box;
  }

  function bars(labels, datasets, format, height = 50 + 26 * labels.length, more = {}) {
    const tooltip = { callbacks: { label: (item) => `${item.dataset.label}: ${format(item.raw)}` } };
    const scales = { x: { stacked: true, ticks: { callback: format }, ...more }, y: { stacked: true, grid: { display: false }, ticks: { autoSkip: false } } };
    const legend = { display: datasets.length > 1, position: "bottom" };
    return chart(height + 24 * legend.display, { type: "bar", data: { labels, datasets }, options: { indexAxis: "y", scales, plugins: { legend, tooltip } } });
  }

  const example = (doc, kind, ...facts) =>
    node(`.example.${kind}`, node(".soft", [...facts, doc.source, doc.id, doc.url].filter(Boolean).join(" · ")), node("p", doc.text));
  const folded = (title, ...children) => node("details", node("summary", title), children);

  function overview() {
    const { counts } = data;
    const dropped = sum(Object.values(counts.dropped).flatMap(Object.values));
    const figures = { read: counts.read, "set aside": counts.rejected, generated: counts.generated, dropped, kept: counts.kept, "not selected": counts.unselected, repeats: counts.repeats, written: counts.written };
    const shown = Object.entries(figures).filter(([name, count]) => count || name === "written");
    document.title = `${data.title}: curate report`;
    document.querySelector("nav").append(node("b", "curate"));
    document.querySelector("main").append(
      node("h1", data.title),
      node("p.soft", data.size),
      ...data.warnings.map((warning) => node(".warning", warning)),
      node(".card.figures", shown.map(([name, count]) => node("", node("b", whole(count)), node("span.soft", name)))),
    );
  }

  function funnel() {
    const labels = ["reading", ...data.steps.map((step) => step.name)];
    const left = (sources, done, unit) => sum(sources.map((source) => source.left[done]?.[unit] ?? 0));
    const groups = data.funnel.map((source) => [source.source, [source]]);
    if (groups.length > 12) groups.splice(11, Infinity, ["all others", data.funnel.slice(11)]);
    const holder = node("");
    const buttons = ["Documents", "Bytes"].map((name, unit) => Object.assign(node("button", name), { onclick: () => show(unit) }));
    function show(unit) {
      buttons.forEach((button, n) => button.setAttribute("aria-pressed", n === unit));
      const datasets = groups.map(([label, sources], n) => ({ label, backgroundColor: PALETTE[n], data: labels.map((_, done) => left(sources, done, unit)) }));
      holder.firstChild?.chart?.destroy();
      holder.replaceChildren(bars(labels, datasets, unit ? (n) => bytes(n) : whole));
    }
    show(0);
    const rows = labels.map((label, done) => {
      const [now, dropped] = [left(data.funnel, done, 0), sum(Object.values(data.steps[done - 1]?.reasons ?? {}))];
      return [label, whole(now), bytes(left(data.funnel, done, 1)), dropped ? percent(dropped, now + dropped) : ""];
    });
    section("Funnel", "What is left after each step, by source.",
      node(".halves", node(".card", buttons[0], " ", buttons[1], holder), node(".card", table([["after", "documents", "text", "dropped"], ...rows]))));
  }

  // Even bars over nearly all values, or over their logarithms if they span many powers of ten.
  function binned({ bars: found, limit }) {
    const total = sum(found.map(([, count]) => count));
    const quantile = (share, seen = 0) => found.find(([, count]) => (seen += count) >= share * total)[0];
    let [low, high] = [Math.min(quantile(0.005), limit ?? Infinity), Math.max(quantile(0.995), limit ?? -Infinity)];
    const log = low > 0 && high > 50 * low && high > 8 * quantile(0.5);
    const [there, back] = log ? [Math.log10, (x) => 10 ** x] : [(x) => x, (x) => x];
    const coarsest = log ? 0.1 : 10 ** (Math.floor(Math.log10(Math.max(Math.abs(low), Math.abs(high)) || 1) - 1e-9) - 1);
    const unit = !log && found.every(([value]) => Number.isInteger(value)) ? Math.max(coarsest, 1) : coarsest;
    const width = unit * Math.max(Math.ceil((there(high) - there(low)) / unit / 40), 1);
    const place = (value) => Math.floor(there(Math.min(Math.max(value, low), high)) / width + 1e-6);
    const first = place(low);
    const bins = Array.from({ length: place(high) - first + 1 }, (_, n) => ({ from: back((first + n) * width), values: [] }));
    found.forEach((bar) => bins[place(bar[0]) - first].values.push(bar));
    return { bins, at: (value) => Math.min(Math.max(there(Math.max(value, low)) / width - first, 0), bins.length), log };
  }

  function measure(found) {
    const { bins, at, log } = binned(found);
    let limit = found.limit;
    const holds = (value) => ({ "<": value < limit, "<=": value <= limit, ">": value > limit, ">=": value >= limit })[found.sign];
    const heights = (fails) => bins.map((bin) => sum(bin.values.filter(([value]) => (!!found.stops && holds(value) === found.drops_if_true) === fails).map(([, count]) => count)));
    const datasets = [["within the limit", KEPT], ["beyond it", DROPPED]].map(([label, backgroundColor], n) =>
      ({ label: found.stops ? label : "documents", backgroundColor, data: heights(n > 0), barPercentage: 0.92, categoryPercentage: 1 }));
    const line = { id: "limit", afterDatasetsDraw({ ctx, chartArea: area }) {
      ctx.fillStyle = INK;
      if (found.stops) ctx.fillRect(area.left + (area.width * at(limit)) / bins.length - 1, area.top, 2, area.height);
    } };
    const scales = { x: { stacked: true, grid: { display: false }, ticks: { maxRotation: 0, maxTicksLimit: 6 } }, y: { stacked: true, ticks: { maxTicksLimit: 4, precision: 0, callback: compact } } };
    const box = chart(130, { type: "bar", plugins: [line], data: { labels: bins.map((bin) => short(+bin.from.toPrecision(log ? 2 : 6))), datasets }, options: { scales, plugins: { legend: { display: false } } } });
    const name = found.option ? `${found.step}.${found.option}` : `${found.step}: ${found.label}`;
    const card = node(".card", node("h3", found.option ?? found.label, node("span.soft", log ? " log scale" : "")), box);
    if (!found.stops) return card;

    // Stops that are about evenly spaced over the chart, so that the slider moves with the line.
    const spots = new Map(found.stops.map((stop) => [Math.floor(at(stop[0]) * 3 + 1e-6), stop]).reverse());
    found.stops = found.stops.filter((stop) => stop[0] === found.limit || spots.get(Math.floor(at(stop[0]) * 3 + 1e-6)) === stop);
    const real = found.stops.findIndex(([value]) => value === found.limit);
    const slider = Object.assign(node("input"), { type: "range", min: 0, max: found.stops.length - 1, value: real, ariaLabel: name });
    const says = node("output");
    slider.oninput = () => {
      const [value, kept] = found.stops[+slider.value];
      const change = kept - found.stops[real][1];
      limit = value;
      says.replaceChildren("At ", node("b", short(value)), +slider.value === real && found.drops ? " it keeps " : " it would keep ", node("b", whole(kept)),
        ` of ${whole(found.reached)}`,
        node(".soft", `${percent(kept, found.reached)}, `, +slider.value === real ? "the limit of this run" : `${change < 0 ? "−" : "+"}${whole(Math.abs(change))} against this run's ${short(found.limit)}`));
      datasets.forEach((dataset, n) => (dataset.data = heights(n > 0)));
      box.chart?.update();
    };
    slider.oninput();
    const near = ["kept", "dropped"].map((side) => (found.examples[side] ?? []).map((doc) => example(doc, side, `${side} at ${short(doc.value)}`)));
    card.append(slider, says, ...(near.flat().length ? [folded("Nearest the limit, on either side", near)] : []));
    return card;
  }

  function dropped() {
    const steps = data.steps.filter((step) => Object.keys(step.examples).length);
    const reasons = (step) => Object.entries(step.reasons).sort((a, b) => b[1] - a[1]).map(([reason, count]) =>
      folded([reason, node("span.soft", ` ${whole(count)}`)], (Object.hasOwn(step.examples, reason) ? step.examples[reason] : []).map((doc) =>
        example(doc, "dropped", doc.duplicate_of && `duplicate of ${doc.duplicate_of}`))));
    if (steps.length) section("Dropped", "Examples drawn at random, by reason. Personal data is masked.", node(".columns", steps.map((step) => node(".card", node("h3", step.name), reasons(step)))));
  }

  function duplicates() {
    const cluster = (doc) => folded([node("b", whole(doc.copies)), ` × ${doc.text.replace(/\s+/g, " ").slice(0, 110)}`],
      example(doc, doc.dropped_by ? "dropped" : "kept", doc.dropped_by && `later dropped by ${doc.dropped_by}`));
    if (data.clusters.length) section("Duplicates", "The largest clusters, each shown by its survivor.", node(".card", data.clusters.map(cluster)));
  }

  function hosts() {
    const cards = Object.entries(data.hosts).filter(([, top]) => top.length).map(([side, top]) => node(".card", node("h3", `Most often ${side}`),
      bars(top.map(([host]) => host.slice(0, 40)), [{ label: "documents", backgroundColor: side === "kept" ? KEPT : DROPPED, data: top.map(([, count]) => count) }], whole, 40 + 20 * top.length)));
    if (cards.length) section("Sites", "Documents by the host in their URL.", node(".halves", cards));
  }

  function rewrites() {
    const pair = (doc, reason) => node(".halves", node(".example", node(".soft", "original"), node("p", doc.original)), example({ id: doc.id, text: doc.text }, reason ? "dropped" : "kept"));
    const cards = data.rewrites.filter((step) => Object.keys(step.examples).length).map((step) => node(".card", node("h3", step.step),
      (step.examples[""] ?? []).map((doc) => pair(doc)),
      Object.entries(step.examples).filter(([reason]) => reason).map(([reason, docs]) => folded(`Dropped as ${reason}`, docs.map((doc) => pair(doc, reason))))));
    if (data.spending.length > 1) section("LLM", "What the replies cost, and what came of them.", node(".card", table(data.spending)), cards);
  }

  function mixture() {
    if (!data.mixture) return;
    const { phases } = data.mixture;
    const names = [...new Set(phases.flat().map(([name]) => name))];
    const totals = phases.map((phase) => sum(phase.map((entry) => entry[2])));
    const points = (name) => phases.flatMap((phase, n) => {
      const y = (100 * (phase.find((entry) => entry[0] === name)?.[2] ?? 0)) / (totals[n] || 1);
      return [{ x: sum(totals.slice(0, n)), y }, { x: sum(totals.slice(0, n + 1)) - 1e-6, y }];
    });
    const datasets = names.map((label, n) => ({ label, data: points(label), fill: n ? "-1" : "origin", backgroundColor: PALETTE[n], borderWidth: 0, pointRadius: 0 }));
    const scales = { x: { type: "linear", min: 0, max: sum(totals), title: { display: true, text: "tokens of training" }, ticks: { callback: compact } }, y: { stacked: true, min: 0, max: 100, ticks: { callback: (n) => `${n}%` } } };
    section("Mixture", "Each domain's share over training, and its plan.",
      node(".card", chart(250, { type: "line", data: { datasets }, options: { scales, plugins: { legend: { position: "bottom" } } } })), node(".card", table(data.mixture.table)));
  }

  overview();
  funnel();
  if (data.measures.length) {
    const own = (step) => data.measures.filter((found) => found.step === step.name);
    const groups = data.steps.filter((step) => own(step).length).map((step) => {
      const group = folded([node("b", step.name), node("span.soft", ` ${own(step).length}`)], node(".columns", own(step).map(measure)));
      return Object.assign(group, { className: "group", open: data.measures.length <= 9 || own(step).some((found) => found.stops) });
    });
    section("Measures", "Among the documents that reached each step. Move a slider to see what that step would keep, with its other limits as they are.", groups);
  }
  dropped();
  duplicates();
  hosts();
  rewrites();
  mixture();
  section("Time", "Of this run, by the clock. Work that an earlier run had stored took none.",
    node(".card", bars(data.seconds.map(([name]) => name), [{ label: "time", backgroundColor: KEPT, data: data.seconds.map(([, seconds]) => seconds) }], (n) => `${+n.toFixed(2)} s`)));
  if (data.changes) section("Changes", "Since the dataset that this one replaced.", node(".card", data.changes.length ? table([["", "before", "now"], ...data.changes]) : "None in the settings or the counts."));
})();
