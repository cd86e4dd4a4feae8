"""One product: its format, reader and writer, and the writer's sample, model, rate control and thumbnail."""
