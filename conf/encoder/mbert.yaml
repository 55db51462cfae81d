name: mbert
source: google-bert/bert-base-multilingual-cased
