# @package _global_
# Every part of a recipe starts switched off. The presets in conf/recipe/ switch parts on.
recipe:
  name: ???  # the name in reports; set by recipe=
  loss: plain  # or weighted, or focal
  warmup: 0.0  # the share of steps over which the rate rises
  output_lr_factor: 1.0  # the output layer's rate, as a multiple of train.lr
  prior_bias: false  # start the output bias at the label frequencies
  keep: last  # which epoch's weights are saved: last or best
  windows: false  # score a long text by its passages, not truncated
  learn_passages: false  # learn a long row by its most telling passages, not truncated
  strip_html: false  # read &quot; and <br> as the text that they show
  repair_vocabulary: false  # add the corpus's characters, and every Hangul syllable
  undo_disguises: false  # read ㅂㅏ보 as 바보
  teacher_evidence: 0.0  # the weight of learning each token's share of the teacher's logits
  teacher_phrases: 0.0  # made-up phrases for each comment in a batch
  disguised_share: 0.0  # of the phrases' words, those in disguised spelling
  harmless_share: 0.0  # of the phrases' places, those for bundled harmless lines
  calibrate: false  # fit a scale and a shift for each label on validation
  fit_decisions: false  # choose thresholds or class weights on validation
  wanted_precision: null  # of "any harm", as `kmhas tune` sets it
