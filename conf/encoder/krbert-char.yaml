name: krbert-char
source: snunlp/KR-BERT-char16424
