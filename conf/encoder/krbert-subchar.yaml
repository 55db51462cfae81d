name: krbert-subchar
# The authors' .bin file, linked from https://github.com/snunlp/KR-BERT. The variables let a
# sweep name it, and its tokenizer, without setting every encoder's.
source: ${oc.env:KRBERT_SUBCHAR,null}
tokenizer: ${oc.env:KRBERT_SUBCHAR_TOKENIZER,null}
