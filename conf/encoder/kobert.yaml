name: kobert
source: monologg/kobert
