name: koelectra
source: monologg/koelectra-small-v3-discriminator
