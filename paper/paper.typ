// Built by `make paper`, which writes values.json and the figures from the runs in runs/.
#let v = json("values.json")
#let (published, anchored, unanchored, released, newest) = (v.published, v.anchored, v.unanchored, v.released, v.newest)
#let (fastest, small, large, peers, errors) = (v.fastest, v.small, v.large, v.peers, v.validation)
#let rewrite = "cat+align+grid"
#let title = [Which optimization bought what? \ A Triton kernel's #published.total on Ascend, and what its compiler had to do with it]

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
  #figure(image(name + ".pdf"), caption: caption, ..(placement: auto) + options.named()) #label("fig-" + name)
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
#let fact(grid, cell, name) = grid.facts.at(cell).at(name)

#place(top + center, float: true, scope: "parent")[
  #set par(justify: false)
  #text(size: 16pt, title)

  The kernel-ablation project
]

#heading(numbering: none)[Abstract]

A vendor's tutorial takes a Triton kernel on Ascend from #published.before to #published.after~µs with three
optimizations, and does not say which bought what. We generate all eight combinations and estimate their times from a
real compiler's output, since we have no Ascend card. Joining two tensors on chip and aligning the data each buy several
times what a new launch grid does: #anchored.factor.cat.x, #anchored.factor.align.x and #anchored.factor.grid.x, anchored
to the published times. Which of the first two leads rests on one edit in our reconstruction of the tutorial's compiler;
without it they give #v.only_flat_load.factor.cat.x and #v.only_flat_load.factor.align.x. The published time needs a second
edit, which the vendor's public source speaks against. Later compilers leave an
estimated #released.total.x and #newest.total.x of the speedup. Written with plain transposes, the kernel should be
fast again. Measured on an H100, only the launch grid does harm.
#if v.cards.len() > 0 [@card gives times measured on an Ascend card.]

#picture("main", scope: "parent", placement: bottom)[
  Where the published speedup comes from, on an Atlas A3 at batch 32 × 2048 channels. Only the two end times are
  published; everything else is estimated. The bars are for the reconstructed tutorial compiler, with both its edits, and
  are anchored: they are made to multiply to the published ratio. In brackets, each one's share of log time.
]

= The question

A kernel is rarely improved by one change at a time, and its write-up usually reports only the two ends. A reader who
wants to carry one idea to another kernel is left to guess which one matters. A chart that adds the changes one after
another does not settle it: when changes interact, each one's credit depends on its place in that order.

Our case is a tutorial among Ascend's Triton examples [1]. It rewrites `causal_conv1d_update`, a kernel of Qwen3-Next,
for an Atlas A3. It gives a reason for each of its three changes, but names neither its timing method nor its compiler.
We ask how the three share the speedup, and how much of that is still true.

= The kernel and its toggles

The kernel is one decoding step of a causal depthwise convolution. Each row of a batch owns a _state_, which holds the
last three inputs of every channel. The step appends the new token, drops the oldest, multiplies by four weights a
channel, sums, and applies SiLU. The tutorial uses 32 rows and 2048 channels in bfloat16.

There is almost no arithmetic. What makes the kernel hard is its last axis, which is 6 or 8 bytes long. The chip's
vector unit and its on-chip memory, the unified buffer (UB), work in blocks of 32 bytes.

We write each optimization as a _toggle_ that can be on or off (@listing), and call a combination of toggles a _cell_.
The cell with all three off has the structure of the tutorial's original, and the cell with all on that of its rewrite.

#figure(
  placement: auto,
  kind: raw,
  caption: [What each toggle takes out (−) and puts in (+), abridged from the generated kernels.],
  {
    show raw: set text(size: 7pt)
    set align(left)
    ```diff
    # cat: join on chip, instead of selecting by mask
    - kept = tl.load(state + token + 1, kept_mask)
    - arrived = tl.load(x + token - 2, arrived_mask)
    - new_state = tl.where(is_kept, kept, arrived)
    + joined = insert_slice(joined, state, ...)
    + joined = insert_slice(joined, x, ...)
    + new_state = extract_slice(joined, ...)

    # align: load flat, and transpose on chip
    - s0 = tl.load(state + channel * 3)  # s1, s2 alike
    + s = tl.load(state + tl.arange(0, TILE * 3))
    + s = s.reshape(TILE // 16, 48).trans()
    + s = s.reshape(16, 3 * TILE // 16).trans()

    # grid: fewer programs, each with a wider tile
    - kernel[32, 16](..., TILE=128)
    + kernel[32,](..., TILE=2048)  # or the widest that fits
    ```
  },
) <listing>

The tutorial defines only those two cells, yet the other six set the shares. We fix them by one rule: a toggle changes
what it is about and nothing else. So `align` owns the form of every load and store, and `cat` owns the removal of the
negative offsets, as the tutorial has it. We also estimate a rewording in which `cat` owns the state's store.

= Method

Every cell is a plain Triton file, generated from one template. It gets a time only after the very launch that is timed
has matched a reference in every buffer. For an estimate, that launch is interpreted.

== Sharing a speedup

Speedups multiply, so we work in log time. Let $t(S)$ be the time of the cell whose toggles $S$ are on. The _factor_ of
toggle $i$ among $k$ is its Shapley value [2]:
$ log f_i = sum_(S in.not.rev i) (|S|! (k - |S| - 1)!) / k! log t(S) / t(S union {i}) $
This is its speedup averaged over all orders of adding the toggles. The factors multiply to the total.

== Three compilers

We name a compiler by its back end's version and date. Most of the model's validation uses #released.compiler, with the front
end triton-ascend 3.2.0. The newest that we have is #newest.compiler, which we run under emulation. Serving engines
have since moved to later front ends, which we have not run.

No published back end is as old as the tutorial, so its compiler is a _reconstruction_. The tutorial describes two
behaviours that later compilers lack, and we restore each by an _edit_ of the intermediate code between the stages of
unmodified binaries. By the first, a subtraction in an address makes a load go element by element. The front end's source
did just that until 2025-10-17, two days before the rewrite was merged.

By the second, a flat load stays flat. That rests on the tutorial's words, and on #published.after~µs leaving no room for
anything else. The back end's public source speaks against it [15]. A day before the tutorial's text, it already ran the pass
that folds a reshape into a load. Nine days after, it gained a test with the very views that later compilers make of this
kernel. So the tutorial had an older build, or a closed later stage flattened the transfer again. We chose both edits
knowing the published times, so agreement with those is no test.

== Estimating a time

All but the compiler's last stage runs without a card. Its output calls a vendor library, where the same call is one
transfer for some strides and a loop over elements for others. So we run that library's own code on the host, and record
each hardware instruction in place of performing it.

The trace is priced on a timeline of a core's scalar, vector, load and store units. The prices come from public
measurements, models and simulations [3–7, 9], and none from the tutorial. Short transfers matter most here: a store of a
few bytes costs about 88 cycles [5].

Each price has a range, and we price every cell under the same #unanchored.repeats random _draws_ from those ranges. A draw also
scales each cause of time by the error that it shows on other kernels, and gives each cell an error of its own. We report
each estimate with the range that holds 90% of the draws.

== Anchoring

That estimate is _unanchored_: no price in it comes from the tutorial. It is not blind, since we chose the edits knowing
the published times. The question is how the published ratio splits, so we also condition each draw on the two published times, by a Gaussian update of its log times. A cell then follows each end
as far as it shares that end's causes of time. The factors of this _anchored_ result multiply to exactly
#published.total. It is the answer, and never evidence for the model.

= How the speedup splits

#recorded("answer")

`cat` buys #anchored.factor.cat.ranged and `align` #anchored.factor.align.ranged, which leaves
#anchored.factor.grid.x for `grid` (@fig-main). What is firm is that the first two each buy several times what `grid`
does. That holds under every assumption that we changed, of those that the published times allow (@tab-assumptions).

Which of the two leads is not firm. Without the subtraction edit, `cat` gives #v.only_flat_load.factor.cat.x and `align`
#v.only_flat_load.factor.align.x, both outside the ranges above. The unanchored speedup, #v.only_flat_load.unanchored.total.x, then comes nearer to the published one. We keep the edit for
the source history behind it. Given both edits, `cat` leads in #anchored.ordering.at("cat>align") of the draws. Without the
flat load, the unanchored rewrite takes #v.only_subtraction.unanchored.ends.end~µs, which the published time rules out.

Each has its own reason in the unanchored trace, given here where it explains most. `cat` ends #anchored.why.cat.off~µs of
#anchored.why.cat.fact, in #anchored.why.cat.operation. `align` ends #anchored.why.align.off~µs of #anchored.why.align.fact. `grid` cuts
#anchored.why.grid.fact from #anchored.why.grid.off to #anchored.why.grid.on~µs.

The toggles need each other (@tab-answer). Alone, `cat` gives #anchored.alone.cat, but removing it from the rewrite costs
#anchored.removing.cat. The small factor of `grid` hides a change of sign. It slows the original down, yet removing it from
the rewrite costs #anchored.removing.grid. Starting many small programs matters only once no work is left that goes
element by element.

Unanchored, the model gives #unanchored.ends.start~µs for the original and #unanchored.ends.end~µs for the rewrite. Their
ratio is #unanchored.total.ranged, for a published #published.total. Of the #unanchored.repeats draws,
#v.draws_as_low_as_published come down to that. We report that miss, and have not tuned it away.

#recorded("assumptions", scope: "parent")

= What the compiler's date changes

#picture("compilers", scope: "parent")[
  Unanchored estimates under three compilers: each cell's time at left, and each toggle's factor at right. Stars are the
  published times.
]
#recorded("facts")

With #released.compiler the speedup is #released.total.ranged, and with #newest.compiler it is #newest.total.ranged
(@fig-compilers). Both ends have moved. The original has sped up, to #released.ends.start and then #newest.ends.start~µs, as
the compiler learned to do without its loops over single elements. The rewrite has slowed down, because its flat transfers are now split into
#fact(released, rewrite, "dma_bursts_under_32_bytes") pieces of 6 or 8 bytes (@tab-facts).

*A prediction that a card can refute.* With #released.compiler, the tutorial's rewrite takes #released.end_us. On an A3
that has this compiler, `ablate run --target npu` tests it.

The tutorial's five claims fare as follows, then and with 1.1.0.

_Negative offsets make a load go element by element._ True then, by the compiler's source history; our reconstruction
assumes it. It is false with 1.1.0, as the tutorial foresaw: a program of the original issues
#fact(released, "baseline", "dma_instructions") transfers in place of #fact(unanchored, "baseline", "dma_instructions").

_The masks of a select are computed at run time._ True with both. With 1.1.0 the original makes
#fact(released, "baseline", "one_element_calls") calls for one element each, and `cat` removes them all. The newest compiler
has no such calls left.

_Padding a short last axis multiplies the work._ True with both. Padding is #fact(unanchored, "baseline", "ub_padding") of the
original's UB, which keeps its tile narrow. Much of `align`'s gain, though, comes from longer transfers.

_A flat load avoids the padding._ Our reconstruction assumes that it did, against the public source. It is false with 1.1.0: the back end folds the
reshape into the load, and #fact(released, rewrite, "ub_padding") of the rewrite's UB is padding again.

_Programs beyond the core count cause long waits._ True then, but only once the other costs were gone. With the tile held
narrow, fewer programs give #v.queueing.then on top of the other two toggles. It is false with 1.1.0, at
#v.queueing.now: 32 programs leave a third of the cores idle. At batch 1, `grid` leaves all the work to one core, and its
factor is #v.one_row.factor.grid.x (@fig-scaling).

#picture("scaling")[
  Estimated times and factors by batch, with 2048 channels and #released.compiler. A dotted line marks where the best
  cell changes.
]

= How far to trust the model

#picture("validation")[
  Estimated speedups against those that others measured on cards [6–9], with 90% ranges. Each is between two forms of one
  problem. On the line the two agree. Squares are of the model in use, and count toward no figure with a source left out.
]

We wrote #errors.kernels kernels after others who had timed them on cards, in #errors.all.count launches from #errors.sources
repositories. One source's timings share a chip, a compiler and a method, so we leave out each whole source in turn. The
prices that it supplied and the spreads of the ranges are fitted anew to the other sources. We fit twice, from half and from
twice each cost. A launch on which the two fits differ by a tenth still rests on its source, and is set aside, as is one that
gave the model a mechanism. That sets aside #errors.set_aside launches.

Our job is ratios. The median error of the #errors.speedups.count speedups that remain is #errors.speedups.median_error, and
#errors.speedups.inside lie inside their ranges (@fig-validation). But the worst is off by #errors.speedups.worst_error. In
the three worst, the card's compiler seems to have turned other work into loops over single elements than ours does. Two
of them are now a known weakness: the estimate says so, and a speedup's range lets it strike either cell alone. The third
gets no warning.

The median error of #errors.times.count single times is #errors.times.median_error, and by source it runs from
#errors.by_source. This is no blind test, since the mechanisms were chosen with most of these timings in view. We noted our
estimates of the last #errors.first_times.count launches before changing anything for them. Their median error was
#errors.first_times.median_error, and that of their #errors.first_speedups.count speedups
#errors.first_speedups.median_error. No timing was measured with exactly our compilers.

#if v.cards.len() > 0 [
  == Measured on a card <card>

  #for card in v.cards [
    #card.finding
    #grid-of(card.table)

  ]
]

= Beside the kernels that people run

Neither vllm-ascend nor sgl-kernel-npu decodes with the tutorial's kernel today. So we compare with what those who serve
such models ship.

== On Ascend, predicted

#figure(
  placement: auto,
  kind: raw,
  caption: [The three toggles of our Ascend kernel, against the rewrite, abridged.],
  {
    show raw: set text(size: 7pt)
    set align(left)
    ```diff
    # by_column: keep each token as a vector of its own
    - joined = insert_slice(joined, x, ...)
    + out = s0 * w0 + s1 * w1 + s2 * w2 + x * w3

    # trans_2d: never reshape one matrix into another
      s = s.reshape(TILE // 16, 48).trans()
    - s = s.reshape(16, 3 * TILE // 16).trans()
    + s0 = extract_slice(s, ..., strides=[3, 1])
    + s0 = s0.trans().reshape(TILE)  # s1, s2 alike

    # strips: fewer programs, which load the weights once
    + w0, w1, w2, w3 = ...  # above the loop over rows
    ```
  },
) <fast-listing>
#recorded("fastest")
#recorded("ascend_peers")

Three more toggles (@fast-listing) win back what #released.compiler loses. Nearly all the gain is `trans_2d`
(@tab-fastest). It picks each column by a strided slice, which the compiler cannot fold into the load, so every transfer
stays flat. In the tutorial's own layout the kernel takes an estimated #fastest.us. `strips` is there for other sizes: over
batches from 1 to 256, it runs at #fastest.over_grid the speed of `grid`.

vllm-ascend 0.23 [8] ships a Triton kernel for another layout, with channels side by side. Over #fastest.shapes of
Qwen3-Next's shapes, our predicted lead runs from #fastest.least_lead to #fastest.most_lead (@tab-ascend_peers). At
small sizes it is inside the model's error: the two times' ranges overlap at #fastest.overlapping shapes, and the model has
missed a published speedup by #errors.all_speedups.worst_error. Our kernel was
also tuned on the model that judges it. That release itself decodes with a native operator, which we cannot estimate.

== On an H100, measured

#recorded("peers", scope: "parent", placement: bottom)

We time a call _in context_, by what it adds to a CUDA graph between two ordinary kernels, with its state and weights out
of cache. Timed so, it is `grid` that does not carry over: it loses at every size that we timed. `cat` and `align` together gain
#small.speedup.at("cat+align").x at the tutorial's size, and #large.speedup.at("cat+align").x at 1024 × 8192.

With toggles of its own for the GPU, our kernel runs in context at #peers.vllm the speed of vLLM's (@tab-peers). From
256 × 8192 up it takes #peers.copy_from_256 the time of a copy of the same bytes. At the smallest sizes fla-core
is faster than ours; it follows no slot indices, which saves it a trip to memory.

The method matters. Timed _back to back_, after itself, ours runs at #v.overlap.vllm.back_to_back the speed of vLLM's,
which overlaps its launch with the one before. Overlapping makes ours #v.overlap.faster faster by that method. But it makes it
#v.overlap.slower slower after an ordinary kernel or a matrix product, so our default does not overlap.

= The same question of other code

Nothing in the method is particular to this kernel. Two of our examples, both measured, show what else can be studied.

*An operation.* Some changes move work from one kernel to another, so the time of one launch would mislead. We then time all the
device work of a function. Splitting the inner axis of a thin matrix product in 16 adds a second kernel, which sums the parts.
On an H100, back to back with a warm cache, the whole goes from #v.operation.ends.start to #v.operation.ends.end~µs, or
#v.operation.total.ranged. The new kernel takes #v.operation.kernels.split_k.add_parts_kernel~µs of that.

*A diff.* Toggles need not be written: they can be read from two versions of the code. Hunks that never work apart make one
change. A rewrite of a SwiGLU kernel has four changes, and gains #v.diff.total.x in context on an H200. Moving a torch multiplication
into the kernel buys #v.diff.factor.scale.x, and a wider tile #v.diff.factor.tile.x. A cheaper index gives
#v.diff.factor.source.x and a cache hint #v.diff.factor.cache_modifier.x, so both can be left out.

= Related work

Fawcett and Hoos [10] explain the difference between two configurations of an algorithm along one greedy path, so credit
depends on the order. Fréchette et al. [11] share a portfolio's performance among its solvers by Shapley value, as we do among
optimizations. Kernel Tuner [12] searches an existing kernel's parameters for the fastest, and checks its output; we ask why the
fastest is fast. uiCA [13] predicts the throughput of basic blocks on Intel processors, usually within 1%, from
microbenchmarks. Our model of Triton [14] kernels has only others' figures to go on, and is far coarser.

Ascend has other cost models. We take prices from the vendor's mskpp and msopmodeling, and from pto-isa [3].
triton-ascend's source tree has `costmodel_bench`, which handles matrix products, as ours does not; we found no accuracy
stated for it. vTriton [6] gives lower bounds, which lie 2.3 to 8.0 times under its six measured launches. We have not
compared ours with any of them on the same kernels.

= Limits

#if v.cards.len() == 0 [No Ascend time in this paper is a measurement of ours.]
The split rests on the reconstruction, which only the compiler of CANN 8.2 or 8.3 could confirm, and on our rule
for the mixed cells. We found no later timing of the rewrite on a card. The ranges cover neither. The model does not see the compiler's last stage or the instruction cache. The GPUs'
intervals cover the noise within one run on one device, with torch #v.versions.torch and Triton #v.versions.triton.

`make paper` rebuilds every number and figure here from the recorded runs.

// No table or figure may float into the references.
#place.flush()
#heading(numbering: none)[References]

#set text(size: 8.5pt)
#set par(justify: false)
#set enum(numbering: "[1]")
+ Ascend/triton-ascend-examples, tutorial/best_practice/003-fused-cat-slice-conv1d.zh.md, 2025.
+ L. S. Shapley. A value for n-person games. _Contributions to the Theory of Games II_, 307–317, 1953.
+ Ascend/mskpp; hw-native-sys/pto-isa; msopmodeling 1.0.9: instruction and transfer costs. Our constants.toml gives every source and commit.
+ cannmirror/asc-devkit: hardware guide and examples; neo-pan/ascend-msprof-skill: a simulator's report.
+ CaiJichang212/CANN-S9-910B: profiles of transposes on a 910B.
+ shane-kshongmo/vTriton: profiles of Triton kernels on a 910B3.
+ mindspore-ai/akg: Triton-Ascend benchmark notes.
+ vllm-project/vllm-ascend: release 0.23.0, and timings in its pull requests.
+ XPU-Forces/mojo_opset; LeleCheung/Ascend-Optimization; triton-lang/triton-ascend; flagos-ai/FlagGems-vllm; hongziqi/sglang-test; sgl-project/sgl-kernel-npu. Our timings.csv gives each time's source.
+ C. Fawcett and H. H. Hoos. Analysing differences between algorithm configurations through ablation. _Journal of Heuristics_ 22(4):431–458, 2016.
+ A. Fréchette, L. Kotthoff, T. Michalak, T. Rahwan, H. Hoos and K. Leyton-Brown. Using the Shapley value to analyze algorithm portfolios. _AAAI_, 2016.
+ B. van Werkhoven. Kernel Tuner: a search-optimizing GPU code auto-tuner. _Future Generation Computer Systems_ 90:347–358, 2019.
+ A. Abel and J. Reineke. uiCA: accurate throughput prediction of basic blocks on recent Intel microarchitectures. arXiv:2107.14210.
+ P. Tillet, H. T. Kung and D. Cox. Triton: an intermediate language and compiler for tiled neural network computations. _MAPL_, 2019.
+ Ascend/AscendNPU-IR, commits 8a2cd1a9 (2025-10-24), which we read but did not build, and 268519619 (2025-11-03).
