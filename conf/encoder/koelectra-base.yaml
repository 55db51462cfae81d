name: koelectra-base
source: monologg/koelectra-base-v3-discriminator
