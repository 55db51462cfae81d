name: beep
target: hate
