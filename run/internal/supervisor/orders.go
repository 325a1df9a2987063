package supervisor

import (
	"errors"
	"net"
	"time"

	"github.com/imgtool/imgtool/internal/accept"
	"github.com/imgtool/imgtool/internal/stream"
	"github.com/imgtool/imgtool/run/internal/api"
	"github.com/imgtool/imgtool/shim/oneline"
)

// exitRefused is imgtool's exit code for what it could not do.
const exitRefused = 2

type order struct {
	api.Order
	conn net.Conn
}

type orders chan *order

func acceptOrders(listener net.Listener) orders {
	all := make(orders)
	go accept.All(listener, func(conn net.Conn) {
		o := &order{conn: conn}
		if request, err := stream.Read(conn); err == nil && request.Decode(&o.Order) == nil {
			all <- o
		} else {
			_ = conn.Close()
		}
	})
	return all
}

// awaitLaunch returns the launch, unless it doesn't come, and the orders that came before it.
func (all orders) awaitLaunch() (launch *order, early []*order) {
	for timeout := time.After(time.Minute); ; {
		select {
		case <-timeout:
			return nil, nil
		case o := <-all:
			if o.Launch != nil {
				return o, early
			}
			early = append(early, o)
		}
	}
}

func (s *supervisor) serve(early []*order, later orders) {
	for _, o := range early {
		go s.obey(o)
	}
	for o := range later {
		go s.obey(o)
	}
}

func (s *supervisor) obey(o *order) {
	var err error
	switch {
	case o.Attach:
		s.clients.Attach(o.conn, s.stdio, s.signal)
		return
	case o.Stop != nil:
		s.stop(*o.Stop)
	case !s.awaitStart():
		err = errors.New("the run has ended")
	case o.Exec != nil:
		if err = s.controls.Exec(o.conn, *o.Exec); err == nil {
			return
		}
	case o.Answers != nil:
		err = s.controls.Answer(o.Answers)
	default:
		err = errors.New("the run was started by an earlier imgtool, which can't do that; stop it and start it again")
	}
	client := &stream.Conn{ReadWriteCloser: o.conn}
	defer client.Close()
	if err != nil {
		client.End(exitRefused, "imgtool: "+oneline.Text(err.Error()))
	} else {
		client.End(0, "")
	}
}

func (s *supervisor) awaitStart() bool {
	select {
	case <-s.started:
		return true
	case <-s.ended:
		return false
	}
}
