# yaml-language-server: $schema=../cachecanal.schema.json
mysql:
  addr: mysql:3306
  user: cachecanal
  password: ${MYSQL_PASSWORD}
redis:
  addrs: [redis:6379]
kafka:
  brokers: [kafka:9092]
state_dir: /var/lib/cachecanal
listen: ":9180"
rules:
  - table: shop.users
    keys: ["user:{id}", "user:email:{email|lower}"]
