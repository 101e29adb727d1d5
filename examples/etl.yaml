# Loads each day's revenue by country into Postgres, from two exports. `etl.sql` makes the table.
name: etl
components:
  orders:
    use: file.read
    path: ${INPUT:-orders.csv}
  customers:
    use: file.read
    path: customers.csv
  paid:
    use: filter
    from: orders
    where: status.lower() == 'paid'
  placed:
    use: join
    from: [paid, customers]
    by: {customer: id}
    kind: left
  clean:
    use: map
    from: placed
    set:
      day: ordered.formatTime('%F', 'Europe/Berlin')
      country: coalesce(country.trim().upper(), 'unknown')
      total: price * quantity
  revenue:
    use: aggregate
    from: clean
    by: [day, country]
    values: {orders: count(), total: sum(total)}
  out:
    use: postgres.write
    from: revenue
    url: ${URL}
    table: revenue
    key: [day, country]
