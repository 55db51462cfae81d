name: otam
