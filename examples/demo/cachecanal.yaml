mysql:
  addr: {{.MySQL}}
  user: {{.User}}
  password: {{.Password}}
redis:
  addrs: [{{.Redis}}]
  username: {{.User}}
  password: {{.Password}}
kafka:
  brokers: [{{.Kafka}}]
state_dir: ./state
listen: {{.Listen}}
second_delete: 0s # the shop's readers use leases, so one delete is enough
rules:
  - table: shop.products
    keys: ["product:{id}"]
  - table: shop.users
    keys: ["user:{id}", "user:email:{email|lower}"]
{{- if .Query}}
  - database: shop
    keys: ["order:{id}"]
    query: {{.Query}}
{{- else}}
  - table: shop.orders
    keys: ["order:{id}"]
{{- end}}
