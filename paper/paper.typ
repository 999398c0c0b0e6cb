// Built by `make paper`, which writes values.json and the figures from the runs in runs/.
#let v = json("values.json")
#let (warm, cold, extended, small, large, peers) = (v.warm, v.cold, v.extended, v.small, v.large, v.peers)
#let rewrite = "cat+align+grid"
#let relaid = "token_major+weights_t"
#let title = [Which optimization bought what? \ Ablating a Triton `causal_conv1d_update` kernel]

#set document(title: "Which optimization bought what?", author: "kernel-ablation", date: none)
#set page(paper: "us-letter", margin: (x: 0.75in, y: 0.85in), columns: 2, numbering: "1")
#set columns(gutter: 0.34in)
#set text(size: 10pt)
#set par(justify: true)
#set heading(numbering: "1.1")
#show heading: set text(size: 11pt)
#show raw: set text(size: 8pt)
#show figure.caption: set text(size: 8.5pt)
#show figure.caption: set align(left)
#show figure.where(kind: table): set figure.caption(position: top)

#let picture(name, caption, ..options) = [
  #figure(image(name + ".pdf"), caption: caption, placement: auto, ..options) #label("fig-" + name)
]
#let grid-of(data, ..options) = figure(
  {
    set text(size: 7.5pt, hyphenate: false)
    show "+": "+" + sym.zws
    set par(justify: false)
    table(
      columns: data.header.len(),
      align: data.numeric.map(numeric => bottom + if numeric { right } else { left }),
      stroke: none,
      inset: (x: 2.8pt, y: 2.6pt),
      table.hline(), table.header(..data.header), table.hline(stroke: 0.4pt),
      ..data.rows.flatten(), table.hline(),
    )
  },
  caption: [#data.title. #data.caption],
  placement: auto,
  ..options,
)
#let recorded(name, ..options) = [#grid-of(v.tables.at(name), ..options) #label("tab-" + name)]
#let ranged(ratio) = [#ratio.x (#ratio.range)]
#let fact(cell, name) = warm.facts.at(cell).at(name)

#place(top + center, float: true, scope: "parent")[
  #text(size: 17pt, { show raw: set text(size: 14pt); title })

  The kernel-ablation project
]

#heading(numbering: none)[Abstract]

A vendor's tutorial rewrites a Triton kernel for Ascend with three optimizations and publishes two times,
#warm.published.before~µs before and #warm.published.after~µs after. We generate all eight combinations from one
template and share the speedup among the three by their Shapley values in log time. Our Ascend times are
_estimates_, from the real compiler's output priced with constants from public sources, the decisive ones only bounded.
They give #warm.us.baseline~µs and
#warm.us.at(rewrite)~µs, a speedup of #warm.total.x, of which aligning the data buys #warm.factor.align.x, replacing
a masked select by a concatenation #warm.factor.cat.x, and reshaping the launch grid #warm.factor.grid.x. Which of
the first two leads depends on where the line between them is drawn. Changing the memory layout is predicted to buy
a further #extended.speedup.at(relaid).x. _Measured_ on an H100, the same three ideas together give #small.total.x at
the tutorial's size and #large.total.x at a large one.
#if v.cards.len() > 0 [@card gives times measured on an Ascend card.]

= The question

A kernel is rarely improved by one change at a time, and its write-up usually reports the two ends. The reader who
wants to carry one of the ideas to another kernel is left to guess which one matters. A cumulative chart, which adds
the changes in one order, does not settle it: when changes interact, each one's credit depends on its place in that
order.

Our case is a tutorial in Ascend's Triton examples [1]. It takes the `causal_conv1d_update` kernel of Qwen3-Next
from #warm.published.before to #warm.published.after~µs on an Atlas A3, a factor of #warm.published.total, and gives a
reason for each of its three changes. It names neither its timing method nor its compiler. We ask how the three
share the speedup, whether today's compiler bears out the reasons, and what is left to gain.

= The operator

The operator is one decoding step of a causal depthwise convolution. Each row $b$ of a batch owns a slot in a pool
of states, which holds the last few inputs of every channel $c$. The step appends the new token $x$, drops the
oldest, and convolves:
$ h_(b c) &= "state"_("slot"(b), c) thin || thin x_(b c) \
  y_(b c) &= "SiLU"(sum_(k = 0)^(W - 1) w_(c k) h_(b c k) + "bias"_c) $
The workload `note` is the tutorial's: 32 rows, 2048 channels, width $W = 4$, bfloat16 and no bias. The state is
stored as (slot, channel, 3) and the weights as (channel, 4). There is almost no arithmetic, and a row moves 16 bytes
a channel. What makes the kernel hard is the last axis, which is 6 or 8 bytes long on a chip whose vector unit and
on-chip unified buffer (UB) work in blocks of 32.

= The toggles

We write each optimization as a _toggle_, and call a combination of toggles a _cell_.

/ `cat`: Off, the new state is two shifted, masked loads merged by `tl.where`. On, unmasked loads are joined on
  chip, and the new state and the window are slices of the result.
/ `align`: Off, tiles follow memory. On, data is loaded flat and transposed to token-major, with 16 channels lent to
  the short axis so that the transpose needs no padding.
/ `grid`: Off, there is one program for each row and 128 channels. On, there is at most one program for each core,
  and it loops over the widest tile, up to 2048 channels, that the compiler can fit in UB.

The cell with all three off has the structure of the tutorial's original and the cell with all on that of its
rewrite; tests hold their instruction counts to those of the tutorial's own kernels. In all cells alike we form
products in float32 and skip padded rows.

The tutorial defines only these two cells, yet the other six set the shares. We fix them by one rule: _each toggle
changes what it is about and nothing else._ `align` owns the form of every global load and store, the shifted ones
included. `cat` replaces the shifted loads and the select, and convolves a slice of the joined tile;
without `align` it keeps the original's store of
the state. Two _variations_ test the rule. In `plain-store`, `cat` owns that store. In `same-tile`, `grid` keeps the
tile at 128 channels, which separates fewer programs from a wider tile.

On CUDA the same ideas take another form: `cat` joins in registers, `align` moves 16 bytes in each access, with
a tile and warps to suit, and `grid` launches at most one program for each multiprocessor, looping over wider tiles.

= Method

Every cell is a plain Triton file generated from one template. It is timed only after its exact source has matched a
reference in its output, in the whole pool of states, and in guard bands around every buffer. For the estimate this
check runs in triton-ascend's interpreter, on a few rows.

== Attribution

Speedups multiply, so we attribute in log time. With $t(S)$ the median time of the cell whose toggles $S$ are on,
the _factor_ of toggle $i$ among $k$ is its Shapley value:
$ log f_i = sum_(S in.not.rev i) (|S|! (k - |S| - 1)!) / k! log t(S) / t(S union {i}) $
This is the geometric mean of its speedup over all orders of adding the toggles. The factors multiply to the total,
and a toggle's _share_ is its part of the total's logarithm.

== Estimating Ascend

We compile each cell with triton-ascend #v.versions.at("triton-ascend") and ascendnpu-ir
#v.versions.at("ascendnpu-ir") for #warm.device, an A3 with #v.versions.cores vector cores. All but the last stage
runs without a card. Its output calls a vendor library, where the same call is one DMA for some strides and a
scalar loop for others. We therefore run the library's own bitcode on the host, recording each hardware instruction
in place of performing it.

The trace is priced on a timeline of a core's scalar, vector, load and store pipes, which overlap except where the
compiler put a barrier or a flag. Programs run in waves. Cores share the bandwidth of L2 or of main memory, and take
turns where they touch the same 512 bytes. Each constant has a range, taken from public measurements, models and
simulations [2–5], and none comes from the tutorial's two times. Where there is no direct figure, the range is only a
bound. We price every cell under the same
#warm.repeats draws of the constants, and give the median with a _sensitivity range_, the 5th to 95th percentile.
It is no confidence interval, and it leaves out errors in the model's structure.

== Measuring the H100

A time is the device time of one CUDA graph of back-to-back calls, divided by their number. Each call has its own
copy of every buffer, weights included, and L2 is overwritten before each replay, so the cache is cold. A _block_
times all cells in a shuffled order, and both end cells twice as controls. Confidence intervals are Student's, on
log contrasts paired within blocks. We used torch #v.versions.torch and Triton #v.versions.triton.

= The Ascend estimate

#picture("cells")[Estimated time of each cell. A coloured dot marks a toggle that is on; stars are the published times.]
#picture("factors")[Estimated Shapley factors and shares. Each tick is the toggle's speedup in one cell.]

@fig-cells and @tab-estimates give the eight cells. The estimate is #warm.published.gap_before the published time for
the original and #warm.published.gap_after for the rewrite, so the total is #ranged(warm.total) against the published
#warm.published.total. Both published times lie outside our ranges. We report that gap and do not close it. A cold cache changes little (#cold.total.x), because no
cell comes near the bandwidth of memory.

`align` buys #ranged(warm.factor.align) and `cat` #ranged(warm.factor.cat). At #ranged(warm.factor.grid), `grid`
could go either way (@fig-factors). A cumulative chart would hide how much order matters: `align` buys from
#warm.least.align to #warm.most.align, and `grid` from #warm.least.grid to #warm.most.grid. `grid` helps only when
added last, because without the other two toggles a wide tile overflows UB or leaves the per-element work as it was.

#recorded("estimates")
#recorded("assumptions")

== How firm the shares are

Both `cat` and `align` beat `grid` in #warm.ordering.at("cat>grid") of the draws. `align` beats `cat` in only
#warm.ordering.at("align>cat"), and the order turns over when `cat` owns the state's store: `cat` then has
#warm.reworded.cat.x and `align` #warm.reworded.align.x (@tab-assumptions). What holds is that the two together buy
nearly everything.

The constant that matters most is #raw(warm.constant.name), the price of a scalar store to global memory, with
#warm.constant.explains of the factors' variance; the table shows its two ends. Constants that nobody has measured
make up #fact("baseline", "unmeasured_share") of the original's estimate and #fact(rewrite, "unmeasured_share") of the
rewrite's. The toolchain also ships a second build of its library, in which the original makes no scalar stores. We trace the
build that is named for this architecture, but the compiler's binary names the second, and we do not know which a
card links. The second gives #v.other_library.total.x.

The table's last row is _calibrated_: it keeps only the #warm.calibrated.agreed draws that come within
#warm.calibrated.within of both published times. It says what the shares would be if the model's structure and the
published times were both right. It validates nothing.

== Validation

#recorded("validation")

We wrote the kernels of published timings [4, 5] from their descriptions and estimated them (@tab-validation). On the
#v.validation.rows rows that supplied no constant, the median error is #v.validation.median and the worst
#v.validation.worst. Our goals were 1.3× and 2×, so the median misses. Only #v.validation.inside of those published times lie inside the
sensitivity range, so the ranges are narrower than the true error. RMS norm is underestimated mostly in scalar time,
for a reason that we do not know. The rows were known while the model was written, and the divisions prompted us to
treat masked-off vector lanes as an unknown, so this is no blind test. No row is from an A3, and none rests on scalar
stores or bursts under 32 bytes, the two costs that matter most here.

#if v.cards.len() > 0 [
  == Measured on a card <card>

  #for card in v.cards [
    #card.finding
    #grid-of(card.table)

  ]
]

= Which of the tutorial's claims hold

#recorded("facts", scope: "parent")

@tab-facts counts what the compiler emits. These facts need no constant.

_Negative offsets turn a block load into scalar reads._ Not on this compiler, as the tutorial foresaw for later
versions. The original's scalar loads number #fact("baseline", "scalar_global_loads") a program: its slot index. The
shifted load becomes an unmasked DMA and a select. In the default build of the library, the scalar traffic is in the
state's _store_:
#fact("baseline", "scalar_global_stores") stores a program, which `align` removes.

_The masks of the select are computed at run time._ Yes, and one element at a time. The original makes
#fact("baseline", "one_element_calls") one-element calls and #fact("baseline", "vector_instructions") vector
instructions a program. With `cat` these fall to #fact("cat", "one_element_calls") and
#fact("cat", "vector_instructions").

_Padding a short last axis multiplies the work._ In part. Padding is #fact("baseline", "ub_padding") of the original's UB
buffers, which keeps the tile at #fact("cat+grid", "tile") channels. With `cat` on, `align` takes the vector
instructions from #fact("cat", "vector_fill") full to #fact("cat+align", "vector_fill"). But `cat+align` is still
#fact("cat+align", "ub_padding") padding, and most of its gain is the store's new form: after `cat` with `plain-store`,
`align` adds only #warm.align_after_plain_store.

_A flat load avoids that padding._ No. The compiler folds the reshape back into the load, so the rewrite still moves
its state and weights in #fact(rewrite, "dma_bursts_under_32_bytes") bursts of 6 or 8 bytes a program, and
#fact(rewrite, "ub_padding") of its buffers is padding.

_Programs beyond the core count cause long waits._ Not by our estimate, which charges each program the start-up
cost seen in published kernels, and no wait beyond it. With the tile held, fewer programs give
#ranged(warm.parts.fewer_programs), because #fact(rewrite, "programs") programs leave cores idle; the wider tile gives
#ranged(warm.parts.a_wider_tile). Where every core has work, at Qwen3-Next's full width and batch 256, fewer programs
give #ranged(v.many_rows.parts.fewer_programs). At batch 1, `grid` leaves all the work to one core and is
#v.one_row.factor.grid.x (@fig-across).

= Past the rewrite

#recorded("extended")

The short bursts are what remains, and a layout can remove them. `token_major` stores the state as (slot, token,
channel), as vLLM does by default, and `weights_t` transposes the weights once. Together they give an estimated
#extended.us.at(relaid)~µs, #ranged(extended.speedup.at(relaid)) over the rewrite, and are faster in
#extended.faster_in.at(relaid) of the draws (@tab-extended). Both ask the caller for another layout. `flat_load` does
not: a mask that the compiler cannot fold keeps the load flat, for #ranged(extended.speedup.flat_load).
`double_buffer` halves the tile so that loads can overlap work, and loses. These are predictions until a card confirms
them, and their size rests on the unmeasured price of a short burst.

= The H100 measurement

#recorded("h100")
#picture("across", scope: "parent")[Factors across workloads and targets, on one scale. Hollow points are estimates.]

The three ideas do not carry over as a set (@tab-h100). At the tutorial's size the baseline takes
#small.us.baseline~µs, and all three together slow it to #small.us.at(rewrite)~µs. `grid` loses at every size that we
timed (@fig-across). At 1024 × 8192, the best cell,
#raw(large.best), takes #large.us.at(large.best)~µs, which is #v.large_over_copy the time of a copy of the same bytes. In no
block did a control pair differ by more than #small.worst_control at the small size or #large.worst_control at the large one.

#recorded("h100_extended", placement: top)

Six further toggles suit the GPU (@tab-h100_extended). `in_order` starts programs in memory's order, `late_store`
overwrites the state after all loads, and `narrow` gives each thread four channels. `pdl` uses dependent launch,
`handoff` lets the next kernel start early, and `prefetch` fills L2 while waiting. At the small size the last loses slightly on
top of the first four, and gains up to #v.small_extended.most.prefetch with `handoff`.

#recorded("peers", scope: "parent", placement: bottom)

With all of these on, our kernel is #peers.ours.causal_conv1d as fast as causal-conv1d and #peers.ours.fla as fast as
fla-core (@tab-peers). fla-core follows no slot indices, but its cache has a fourth column, so it spans a quarter more
bytes. Part of our lead comes from overlapping each launch with the one
before, which the peers do not do, and which needs a predecessor that hands off. Without any overlap the figures are
#peers.alone.causal_conv1d and #peers.alone.fla, so fla-core is then ahead at the smallest size, and level per byte at
the largest. Ours takes
#peers.ours.overlapped_copy the time of a copy that overlaps in the same way.

= Limits

#if v.cards.len() == 0 [We had no Ascend card, and no Ascend time in this paper is a measurement of ours.]
The model does not see the compiler's last stage or the instruction cache, and its validation does not cover the
costs that decide these cells. It describes one compiler version; later ones apply `grid` and part of `cat` by
themselves. The shares depend on our rule for the mixed cells. The H100 times are of kernels back to back in a graph,
not inside a model, and their intervals cover the noise within one run on one device.

`make paper` rebuilds every number and figure here from the recorded runs, and `ablate run --target npu` measures the
same grid on a card.

#heading(numbering: none)[References]

#set text(size: 8.5pt)
#set par(justify: false)
#set enum(numbering: "[1]")
+ Ascend/triton-ascend-examples, tutorial/best_practice/003-fused-cat-slice-conv1d.zh.md.
+ Ascend/mskpp; hw-native-sys/pto-isa; msopmodeling 1.0.9: instruction and transfer costs.
+ cannmirror/asc-devkit: hardware guide and examples; neo-pan/ascend-msprof-skill: a simulator's report. The file constants.toml gives every source and commit.
+ shane-kshongmo/vTriton: profiles of Triton kernels on a 910B3.
+ mindspore-ai/akg: Triton-Ascend benchmark notes.
