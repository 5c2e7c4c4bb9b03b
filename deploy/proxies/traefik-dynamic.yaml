# Traefik in front of Preheat, for Traefik's file provider. It assumes an entry point `websecure` and an ACME resolver
# `letsencrypt`. Set `trusted_proxies` in Preheat's config to Traefik's address.
#
# Do not use Traefik's Docker provider for a sleeping app, because it drops the route of a stopped container.
http:
  routers:
    app:
      rule: Host(`app.example.com`)
      entryPoints: [websecure]
      tls: { certResolver: letsencrypt }
      middlewares: [login, preheat] # Remove `login` if the app is public.
      service: preheat
  middlewares:
    login:
      basicAuth:
        users: ["me:PASSWORD_HASH"] # `htpasswd -nB me` prints this.
        removeHeader: true
    preheat:
      headers:
        # Preheat keeps a trusted proxy's forwarding headers, and Traefik does not replace `Forwarded`.
        customRequestHeaders: { X-Preheat-Hosts-Only: "1", Forwarded: "" }
  services:
    preheat:
      loadBalancer:
        servers: [{ url: "http://127.0.0.1:8080" }]
