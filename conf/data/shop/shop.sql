-- Made-up orders. `sqlite3 shop.db < shop.sql` makes the database beside this file.
CREATE TABLE orders (
    id INTEGER PRIMARY KEY,
    customer TEXT NOT NULL,
    status TEXT NOT NULL,
    total DECIMAL(10, 2) NOT NULL,
    updated_at TIMESTAMP NOT NULL
);
CREATE INDEX orders_by_time ON orders (updated_at);
INSERT INTO orders VALUES
    (1, 'Ada', 'shipped', 120.50, '2025-03-01 09:00:00'),
    (2, 'Grace', 'shipped', 19.90, '2025-03-01 09:30:00'),
    (3, 'Ada', 'cancelled', 42.00, '2025-03-01 11:15:00'),
    (4, 'Edsger', 'open', 7.25, '2025-03-02 08:00:00'),
    (5, 'Barbara', 'open', 310.00, '2025-03-02 08:00:00');
