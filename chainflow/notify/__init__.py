"""Write notifications, queue them in the outbox, and deliver them."""
