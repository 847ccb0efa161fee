"""The collapse of an fp16 loss scale, printed or not."""
